//! The structures that `_Native` and `_NDArray` take. Those operators are refused, but bindings mention the types.
#![allow(dead_code)]

use super::*;

/// The callbacks of the operator `_Native`, which is not implemented, and a last argument for each.
#[repr(C)]
pub struct NativeOpInfo {
    pub forward: Option<
        unsafe extern "C" fn(c_int, *mut *mut f32, *mut c_int, *mut *mut c_uint, *mut c_int, *mut c_void),
    >,
    pub backward: Option<
        unsafe extern "C" fn(c_int, *mut *mut f32, *mut c_int, *mut *mut c_uint, *mut c_int, *mut c_void),
    >,
    pub infer_shape: Option<unsafe extern "C" fn(c_int, *mut c_int, *mut *mut c_uint, *mut c_void)>,
    pub list_outputs: Option<unsafe extern "C" fn(*mut *mut *mut c_char, *mut c_void)>,
    pub list_arguments: Option<unsafe extern "C" fn(*mut *mut *mut c_char, *mut c_void)>,
    pub p_forward: *mut c_void,
    pub p_backward: *mut c_void,
    pub p_infer_shape: *mut c_void,
    pub p_list_outputs: *mut c_void,
    pub p_list_arguments: *mut c_void,
}

/// The callbacks of the operator `_NDArray`, which is not implemented, and a last argument for each.
#[repr(C)]
pub struct NDArrayOpInfo {
    pub forward: Option<unsafe extern "C" fn(c_int, *mut *mut c_void, *mut c_int, *mut c_void) -> bool>,
    pub backward: Option<unsafe extern "C" fn(c_int, *mut *mut c_void, *mut c_int, *mut c_void) -> bool>,
    pub infer_shape: Option<unsafe extern "C" fn(c_int, *mut c_int, *mut *mut c_uint, *mut c_void) -> bool>,
    pub list_outputs: Option<unsafe extern "C" fn(*mut *mut *mut c_char, *mut c_void) -> bool>,
    pub list_arguments: Option<unsafe extern "C" fn(*mut *mut *mut c_char, *mut c_void) -> bool>,
    pub declare_backward_dependency: Option<
        unsafe extern "C" fn(
            *const c_int,
            *const c_int,
            *const c_int,
            *mut c_int,
            *mut *mut c_int,
            *mut c_void,
        ) -> bool,
    >,
    pub p_forward: *mut c_void,
    pub p_backward: *mut c_void,
    pub p_infer_shape: *mut c_void,
    pub p_list_outputs: *mut c_void,
    pub p_list_arguments: *mut c_void,
    pub p_declare_backward_dependency: *mut c_void,
}
