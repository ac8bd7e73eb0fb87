//! Packed functions, through which the Python frontend calls `np.zeros` and `np.tensordot`.

use super::boundary::guard;
use super::handles::HandleKind;
use super::operators::StaticTexts;
use super::prelude::*;
use crate::autograd::{self, Inputs, Traced, Traceds};
use crate::engine::registry;
use crate::error::quoted;
use crate::shape::Tupled;
use crate::sync::Once;

/// An argument or a result of a packed function. A type code says which member holds it: 0 `v_int64`,
/// 2 `v_float64`, 4 none, 8 an object in `v_handle`, 11 `v_str`, 14 an array in `v_handle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub union MXNetValue {
    pub v_int64: i64,
    pub v_float64: f64,
    pub v_handle: *mut c_void,
    pub v_str: *const c_char,
}

const INTEGER: c_int = 0;
const NONE: c_int = 4;
const OBJECT: c_int = 8;
const TEXT: c_int = 11;
const ARRAY: c_int = 14;

/// Tuples nest at most twice, which is all that the functions take.
#[derive(Clone)]
pub enum Object {
    Integer(i64),
    Tuple(Vec<i64>),
    Tuples(Vec<Vec<i64>>),
}

impl Object {
    fn integers(&self) -> Result<&[i64]> {
        match self {
            Self::Integer(value) => Ok(std::slice::from_ref(value)),
            Self::Tuple(values) => Ok(values),
            Self::Tuples(_) => bail!("expected an integer or a tuple of integers, but got a tuple of tuples"),
        }
    }
}

enum Packed<'a> {
    None,
    Text(&'a str),
    Object(Object),
    Array(Traced),
}

type Function = fn(&[Packed]) -> Result<Packed<'static>>;

const FUNCTIONS: [(&str, Function); 5] = [
    ("_nop", |_| Ok(Packed::None)),
    ("_Integer", integer),
    ("_ADT", tuple),
    ("_npi.zeros", zeros),
    ("_npi.tensordot", tensordot),
];

fn integer(arguments: &[Packed]) -> Result<Packed<'static>> {
    let &[Packed::Object(Object::Integer(value))] = arguments else { bail!("_Integer takes one integer") };
    Ok(Packed::Object(Object::Integer(value)))
}

fn tuple(arguments: &[Packed]) -> Result<Packed<'static>> {
    let items = heap::try_collect(arguments.iter().map(|argument| match argument {
        Packed::Object(object) => heap::collect(object.integers()?.iter().copied()),
        _ => bail!("a tuple may hold only integers and tuples of integers"),
    }))?;
    let is_flat = arguments.iter().all(|argument| matches!(argument, Packed::Object(Object::Integer(_))));
    Ok(Packed::Object(if is_flat {
        Object::Tuple(heap::collect(items.into_iter().flatten())?)
    } else {
        Object::Tuples(items)
    }))
}

fn call(operator: &str, inputs: &[&Traced], pairs: &[(&str, &str)]) -> Result<Packed<'static>> {
    let (mut inputs, mut results) = (Inputs::of(inputs.iter().copied().cloned())?, Traceds::new());
    autograd::invoke(registry::find(operator)?, pairs, &mut inputs, &[], &mut results)?;
    Ok(Packed::Array(results.remove(0)))
}

fn shown(values: &[i64]) -> Result<String> {
    ensure!(values.len() <= crate::shape::MAX_RANK, "a tuple of {} integers is too long", values.len());
    Ok(Tupled(values).to_string())
}

fn zeros(arguments: &[Packed]) -> Result<Packed<'static>> {
    let [Packed::Object(shape), dtype, context] = arguments else {
        bail!("zeros takes a shape, a dtype and a context")
    };
    let text = |argument: &Packed<'_>, default: &'static str| match argument {
        Packed::Text(text) => heap::string(text),
        Packed::None => Ok(default.into()),
        _ => bail!("the dtype and the context of zeros must be strings"),
    };
    call(
        "_npi_zeros",
        &[],
        &[
            ("shape", &shown(shape.integers()?)?),
            ("dtype", &text(dtype, "float32")?),
            ("ctx", &text(context, "")?),
        ],
    )
}

fn tensordot(arguments: &[Packed]) -> Result<Packed<'static>> {
    let [Packed::Array(a), Packed::Array(b), Packed::Object(axes)] = arguments else {
        bail!("tensordot takes two arrays and axes")
    };
    let (a_axes, b_axes) = match axes {
        Object::Integer(count) => {
            return call("_npi_tensordot_int_axes", &[a, b], &[("axes", &count.to_string())]);
        }
        Object::Tuple(pair) if pair.len() == 2 => pair.split_at(1),
        Object::Tuples(pair) if pair.len() == 2 => (&pair[0][..], &pair[1][..]),
        _ => bail!("the axes of tensordot must be an integer or a pair"),
    };
    call("_npi_tensordot", &[a, b], &[("a_axes_summed", &shown(a_axes)?), ("b_axes_summed", &shown(b_axes)?)])
}

unsafe fn unpack<'a>(value: MXNetValue, code: c_int) -> Result<Packed<'a>> {
    // SAFETY: all members are plain data of one size.
    let (integer, handle, text) = unsafe { (value.v_int64, value.v_handle, value.v_str) };
    Ok(match code {
        NONE => Packed::None,
        INTEGER => Packed::Object(Object::Integer(integer)),
        OBJECT => Packed::Object(Object::clone(&*MXNetObjectHandle(handle).get()?)),
        TEXT => Packed::Text(text!(text)),
        ARRAY => Packed::Array(NDArrayHandle(handle).get()?.traced()?),
        _ => bail!("no packed function takes an argument of type code {code}"),
    })
}

/// Lists the names of the packed functions. The list is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(
    out_size: *mut c_int,
    out_array: *mut *mut *const c_char,
) -> c_int {
    static NAMES: Once<StaticTexts> = Once::new();
    boundary(|| {
        out!(out_size).set_count(FUNCTIONS.len())?;
        out!(out_array).set(NAMES.get_or_init(|| StaticTexts::new(FUNCTIONS.map(|(name, _)| name))).pointer())
    })
}

/// Finds a packed function, or gives null if there is none of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncGetGlobal(name: *const c_char, out: *mut MXNetFunctionHandle) -> c_int {
    boundary(|| {
        let name = text!(name);
        let position = FUNCTIONS.iter().position(|function| function.0 == name);
        let bits = position.map_or(0, |position| HandleKind::Function.of_entry(position));
        out!(out).set(MXNetFunctionHandle(std::ptr::without_provenance_mut(bits)))
    })
}

/// Calls a packed function. The caller must free an object or an array that it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncCall(
    func: MXNetFunctionHandle,
    arg_values: *mut MXNetValue,
    type_codes: *mut c_int,
    num_args: c_int,
    ret_val: *mut MXNetValue,
    ret_type_code: *mut c_int,
) -> c_int {
    boundary(|| {
        let (name, function) = FUNCTIONS[HandleKind::Function.entry(func.0.addr(), FUNCTIONS.len())?];
        let (ret_val, ret_type_code) = (out!(ret_val), out!(ret_type_code));
        let arguments = list!(arg_values, num_args).iter().zip(list!(type_codes, num_args));
        // SAFETY: the C API's promise.
        let arguments = heap::try_collect(arguments.map(|(&value, &code)| unsafe { unpack(value, code) }));
        let (v_handle, code) = match function(&arguments.map_err(|error| error.during(quoted(name)))?)? {
            Packed::Object(object) => (MXNetObjectHandle::new(object)?.0, OBJECT),
            Packed::Array(array) => (NDArrayHandle::new(array)?.0, ARRAY),
            _ => (std::ptr::null_mut(), NONE),
        };
        ret_val.set(MXNetValue { v_handle })?;
        ret_type_code.set(code)
    })
}

/// Does nothing but check the handle, since every packed function is static.
#[unsafe(no_mangle)]
pub extern "C" fn MXNetFuncFree(func: MXNetFunctionHandle) -> c_int {
    guard(|| {
        if func.0.is_null() {
            Ok(())
        } else {
            HandleKind::Function.entry(func.0.addr(), FUNCTIONS.len()).map(drop)
        }
    })
}

/// Frees an object that a packed function returned.
#[unsafe(no_mangle)]
pub extern "C" fn MXNetObjectFree(obj: MXNetObjectHandle) -> c_int {
    guard(|| obj.free())
}
