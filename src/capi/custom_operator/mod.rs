//! Operators that the program supplies as callbacks. They run within the call that needs them, with no lock held, so
//! they may call the library, other custom operators included, and can't deadlock it.

/// cbindgen:ignore
mod passes;
/// cbindgen:ignore
mod property;

use std::sync::Arc;

use self::passes::Custom;
use self::property::{Property, Registered};
use super::callback::{MXCallbackList, c_text};
use super::prelude::*;
use crate::engine::Operator;
use crate::ops::{self};
use crate::parameters::Pairs;
use crate::sync::Lock;

/// The order of the callbacks that describe a custom operator.
#[repr(C)]
#[allow(non_camel_case_types, dead_code, clippy::enum_variant_names)]
pub enum CustomOpPropCallbacks {
    kCustomOpPropDelete,
    kCustomOpPropListArguments,
    kCustomOpPropListOutputs,
    kCustomOpPropListAuxiliaryStates,
    kCustomOpPropInferShape,
    kCustomOpPropDeclareBackwardDependency,
    kCustomOpPropCreateOperator,
    kCustomOpPropInferType,
    kCustomOpPropInferStorageType,
    kCustomOpPropBackwardInferStorageType,
}

/// The order of the callbacks that run a custom operator.
#[repr(C)]
#[allow(non_camel_case_types, clippy::enum_variant_names)]
pub enum CustomOpCallbacks {
    kCustomOpDelete,
    kCustomOpForward,
    kCustomOpBackward,
}

/// Fills in the callbacks of `CustomOpPropCallbacks` for an operator with these parameters. The texts live as long as
/// the operator does.
pub type CustomOpPropCreator = Option<
    unsafe extern "C" fn(
        op_type: *const c_char,
        num_kwargs: c_int,
        keys: *mut *const c_char,
        values: *mut *const c_char,
        ret: *mut MXCallbackList,
    ) -> c_int,
>;
/// Gives a list of names that ends with null.
pub type CustomOpListFunc = unsafe extern "C" fn(args: *mut *mut *mut c_char, state: *mut c_void) -> c_int;
/// Completes the shapes of the arguments, the outputs and the auxiliary states.
pub type CustomOpInferShapeFunc = unsafe extern "C" fn(
    num_input: c_int,
    ndims: *mut c_int,
    shapes: *mut *mut c_int,
    state: *mut c_void,
) -> c_int;
/// Completes their element types.
pub type CustomOpInferTypeFunc =
    unsafe extern "C" fn(num_input: c_int, types: *mut c_int, state: *mut c_void) -> c_int;
/// Completes their storage types.
pub type CustomOpInferStorageTypeFunc =
    unsafe extern "C" fn(num_input: c_int, stypes: *mut c_int, state: *mut c_void) -> c_int;
/// Completes the storage types of the backward pass's arrays, which have the tags of `CustomOpFBFunc`.
pub type CustomOpBackwardInferStorageTypeFunc =
    unsafe extern "C" fn(num_input: c_int, stypes: *mut c_int, tags: *mut c_int, state: *mut c_void) -> c_int;
/// Gives those of the numbers in its first three lists whose arrays the backward pass needs.
pub type CustomOpBwdDepFunc = unsafe extern "C" fn(
    out_grad: *const c_int,
    in_data: *const c_int,
    out_data: *const c_int,
    num_deps: *mut c_int,
    rdeps: *mut *mut c_int,
    state: *mut c_void,
) -> c_int;
/// Fills in the callbacks of `CustomOpCallbacks` for these inputs.
pub type CustomOpCreateFunc = unsafe extern "C" fn(
    ctx: *const c_char,
    num_inputs: c_int,
    shapes: *mut *mut std::ffi::c_uint,
    ndims: *const c_int,
    dtypes: *const c_int,
    ret: *mut MXCallbackList,
    state: *mut c_void,
) -> c_int;
/// Runs a pass. It must free the handles. A tag is 0 for an input, 1 an output, 2 an input's gradient, 3 an
/// output's gradient, 4 an auxiliary state.
pub type CustomOpFBFunc = unsafe extern "C" fn(
    size: c_int,
    ptrs: *mut *mut c_void,
    tags: *mut c_int,
    reqs: *const c_int,
    is_train: c_int,
    state: *mut c_void,
) -> c_int;

/// Registers a type of operator for `Custom`'s parameter `op_type`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomOpRegister(op_type: *const c_char, creator: CustomOpPropCreator) -> c_int {
    boundary(|| {
        let name = heap::string(text!(op_type))?;
        ensure!(creator.is_some(), "the argument creator is null");
        let registered =
            Arc::new(Registered { c_name: c_text(&name)?, name, creator, refused: Lock::default() });
        let factory = move |pairs: Pairs| -> Result<Box<dyn Operator>> {
            Ok(Box::new(Custom::new(Property::new(registered.clone(), pairs)?)))
        };
        ops::custom::register(text!(op_type), Arc::new(factory))
    })
}
