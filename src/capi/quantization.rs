//! Converting a symbol to 8 bits.

use super::prelude::*;
use crate::graph::Quantization;
use crate::parameters::field;

choices! { enum Extent { Full = "full", Smart = "smart" } }
choices! { enum Granularity { Channel = "channel-wise", Tensor = "tensor-wise" } }

/// Makes a copy of a float32 symbol whose convolutions and dense layers run in 8 bits. A dense layer whose weight and
/// bias are among `offline_params` takes them as int8, in new variables `NAME_quantize`, `NAME_quantize_min` and
/// `NAME_quantize_max`. `out_calib_names` gets the values of the original whose ranges
/// `MXSetCalibTableToQuantizedSymbol` wants. The result is the same for every device and for both modes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXQuantizeSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
    _dev_type: *const c_int,
    num_excluded_sym_names: u32,
    excluded_sym_names: *mut *const c_char,
    num_excluded_op_names: u32,
    excluded_op_names: *mut *const c_char,
    num_offline: u32,
    offline_params: *mut *const c_char,
    quantized_dtype: *const c_char,
    _calib_quantize: bool,
    quantize_mode: *const c_char,
    quantize_granularity: *const c_char,
    out_num_calib_names: *mut u32,
    out_calib_names: *mut *mut *const c_char,
) -> c_int {
    boundary(|| {
        let given = [
            ("quantized_dtype", text!(quantized_dtype)),
            ("quantize_mode", text!(quantize_mode)),
            ("quantize_granularity", text!(quantize_granularity)),
        ];
        field::<Extent>(&given, "quantize_mode", None)?;
        let quantization = Quantization {
            excluded_nodes: &texts!(excluded_sym_names, num_excluded_sym_names),
            excluded_operators: &texts!(excluded_op_names, num_excluded_op_names),
            offline: &texts!(offline_params, num_offline),
            dtype: field(&given, "quantized_dtype", None)?,
            is_channel_wise: field::<Granularity>(&given, "quantize_granularity", None)?
                == Granularity::Channel,
        };
        let (symbol, names) = quantization.convert(&sym_handle.symbol()?)?;
        let result = out!(ret_sym_handle);
        out!(out_num_calib_names).set(names.len() as u32)?;
        out!(out_calib_names).set(Returned::new(Slot::Names).texts(&names)?)?;
        result.set(SymbolHandle::of(symbol)?)
    })
}

/// Makes a copy of a symbol from `MXQuantizeSymbol` in which the named values have fixed ranges.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetCalibTableToQuantizedSymbol(
    qsym_handle: SymbolHandle,
    num_layers: u32,
    layer_names: *mut *const c_char,
    low_quantiles: *const f32,
    high_quantiles: *const f32,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    boundary(|| {
        let ranges = list!(low_quantiles, num_layers).iter().zip(list!(high_quantiles, num_layers));
        let ranges = heap::collect_map(
            texts!(layer_names, num_layers).into_iter().zip(ranges.map(|(&low, &high)| [low, high])),
        )?;
        out!(ret_sym_handle).set(SymbolHandle::of(qsym_handle.symbol()?.calibrated(&ranges)?)?)
    })
}
