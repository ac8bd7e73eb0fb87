//! Converting a symbol to mixed precision.

use super::prelude::*;
use crate::dtype::DType;
use crate::graph::{Condition, Precision};

/// Makes a copy of a float32 symbol in which casts give each listed operator its type, and each of the
/// `model_param_names` has the `__dtype__` that its array must be cast to. `target_dtype` must be float16's code.
///
/// Conditional operator `i` runs in float32 if its parameter `conditional_param_names[i]` is among
/// `conditional_param_vals` from `ind_ptr[i]` up to `ind_ptr[i + 1]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXReducePrecisionSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
    num_args: u32,
    arg_type_data: *const c_int,
    num_ind_ptr: u32,
    ind_ptr: *const c_int,
    target_dtype: *const c_int,
    cast_optional_params: c_int,
    num_target_dtype_op_names: u32,
    num_fp32_op_names: u32,
    num_widest_dtype_op_names: u32,
    num_conditional_fp32_op_names: u32,
    num_excluded_symbols: u32,
    num_model_params: u32,
    target_dtype_op_names: *mut *const c_char,
    fp32_op_names: *mut *const c_char,
    widest_dtype_op_names: *mut *const c_char,
    conditional_fp32_op_names: *mut *const c_char,
    excluded_symbols: *mut *const c_char,
    conditional_param_names: *mut *const c_char,
    conditional_param_vals: *mut *const c_char,
    model_param_names: *mut *const c_char,
    arg_names: *mut *const c_char,
) -> c_int {
    boundary(|| {
        let (operators, bounds) = (
            pairs!(conditional_fp32_op_names, conditional_param_names, num_conditional_fp32_op_names),
            list!(ind_ptr, num_ind_ptr),
        );
        ensure!(
            operators.is_empty() || bounds.len() == operators.len() + 1,
            "num_ind_ptr is {num_ind_ptr}, but must be 1 more than the {} conditional operators",
            operators.len()
        );
        ensure!(
            bounds.is_sorted() && bounds.iter().all(|&bound| bound >= 0),
            "ind_ptr must not fall or be negative"
        );
        let values = texts!(conditional_param_vals, bounds.last().copied().unwrap_or(0));
        let conditions = operators.iter().zip(bounds.windows(2)).map(|(&(operator, parameter), range)| {
            Condition { operator, parameter, values: &values[range[0] as usize..range[1] as usize] }
        });
        let data = texts!(arg_names, num_args).into_iter().zip(list!(arg_type_data, num_args));
        let precision = Precision {
            target: DType::from_code(list!(target_dtype, 1)[0])?,
            narrow: &texts!(target_dtype_op_names, num_target_dtype_op_names),
            single: &texts!(fp32_op_names, num_fp32_op_names),
            conditions: &heap::collect(conditions)?,
            widest: &texts!(widest_dtype_op_names, num_widest_dtype_op_names),
            excluded: &texts!(excluded_symbols, num_excluded_symbols),
            data: &heap::try_collect(data.map(|(name, &code)| Ok((name, DType::from_optional_code(code)?))))?,
            weights: &texts!(model_param_names, num_model_params),
            stores_narrow: cast_optional_params != 0,
        };
        out!(ret_sym_handle).set(SymbolHandle::of(precision.convert(&sym_handle.symbol()?)?)?)
    })
}
