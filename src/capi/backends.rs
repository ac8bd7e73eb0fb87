//! Requests to rewrite a graph for a faster back end. Every plan is optimised when it is compiled, so the graph stays.

use std::ptr::null_mut;

use super::prelude::*;

/// Makes a copy of the symbol, whatever the back end. The library optimises each graph when it runs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenBackendSubgraph(
    sym_handle: SymbolHandle,
    _backend: *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    boundary(|| out!(ret_sym_handle).set(SymbolHandle::of(sym_handle.symbol()?.deep_copy()?)?))
}

/// As `MXGenBackendSubgraph`. The arrays may be null and stay as they are, and no new ones are made.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXOptimizeForBackend(
    sym_handle: SymbolHandle, _backend_name: *const c_char, _dev_type: c_int, ret_sym_handle: *mut SymbolHandle,
    args_len: mx_uint, in_args_handle: *mut NDArrayHandle, aux_len: mx_uint, in_aux_handle: *mut NDArrayHandle,
    _num_options: mx_uint, _keys: *mut *const c_char, _vals: *mut *const c_char,
    _num_input_shapes: u32, _input_shape_names: *mut *const c_char,
    _input_shape_data: *const i64, _input_shape_idx: *const u32,
    _num_input_dtypes: u32, _input_dtype_names: *mut *const c_char, _input_dtypes: *const c_int,
    _num_input_stypes: u32, _input_stype_names: *mut *const c_char, _input_stypes: *const c_int,
    _skip_infer: bool,
    new_args_cnt: *mut c_int, new_args_handle: *mut *mut NDArrayHandle, new_arg_names_handle: *mut *mut *mut c_char,
    new_aux_cnt: *mut c_int, new_aux_handle: *mut *mut NDArrayHandle, new_aux_names_handle: *mut *mut *mut c_char,
) -> c_int {
    boundary(|| {
        for (arrays, count) in [(in_args_handle, args_len), (in_aux_handle, aux_len)] {
            let arrays = list!(arrays, if arrays.is_null() { 0 } else { count });
            arrays.iter().try_for_each(|array| array.get_optional().map(drop))?;
        }
        for (count, handles, names) in
            [(new_args_cnt, new_args_handle, new_arg_names_handle), (new_aux_cnt, new_aux_handle, new_aux_names_handle)]
        {
            optional_out!(count).set(0)?;
            optional_out!(handles).set(null_mut())?;
            optional_out!(names).set(null_mut())?;
        }
        out!(ret_sym_handle).set(SymbolHandle::of(sym_handle.symbol()?.deep_copy()?)?)
    })
}
