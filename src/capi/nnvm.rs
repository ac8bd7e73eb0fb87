//! NNVM's names for operators and symbols: `nnvm/c_api.h`. They take the same handles as MXNet's.

use super::boundary::{last_message, set_last_error};
use super::operators::*;
use super::prelude::*;
use super::symbol::*;
use crate::engine::registry;
use crate::graph::{Attributes, Graph, Inputs};

/// The same as `MXGetLastError`.
#[unsafe(no_mangle)]
pub extern "C" fn NNGetLastError() -> *const c_char {
    last_message()
}

/// Sets the calling thread's last error. Within a callback, that fails the call which the callback serves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNAPISetLastError(msg: *const c_char) {
    boundary(|| {
        let message = c_string!(msg);
        let start = String::from_utf8_lossy(&message[..message.len().min(1000)]);
        set_last_error(&Error::invalid(start), heap::collect(message.iter().copied().chain([0]))?);
        Ok(())
    });
}

/// Finds an operator by its name or an alias.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpHandle(op_name: *const c_char, op_out: *mut OpHandle) -> c_int {
    boundary(|| out!(op_out).set(OpHandle(AtomicSymbolCreator::at(registry::position(text!(op_name))?).0)))
}

/// As `MXSymbolGetAtomicSymbolInfo`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpInfo(
    op: OpHandle,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut nn_uint,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    let (op, count_key) = (AtomicSymbolCreator(op.0), &mut std::ptr::null());
    // SAFETY: the same promise.
    unsafe {
        MXSymbolGetAtomicSymbolInfo(
            op,
            name,
            description,
            num_args,
            arg_names,
            arg_type_infos,
            arg_descriptions,
            count_key,
            return_type,
        )
    }
}

/// Sets several attributes, as `MXSymbolSetAttr` sets one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolSetAttrs(
    symbol: SymbolHandle,
    num_param: nn_uint,
    keys: *mut *const c_char,
    values: *mut *const c_char,
) -> c_int {
    boundary(|| {
        symbol.change(|symbol| {
            symbol.with_attributes(&Attributes::from_pairs(pairs!(keys, values, num_param))?)
        })
    })
}

/// As `MXSymbolListAttr` if `recursive_option` is 0, and else as `MXSymbolListAttrShallow`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListAttrs(
    symbol: SymbolHandle,
    recursive_option: c_int,
    out_size: *mut nn_uint,
    out: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { list_attributes(symbol, recursive_option == 0, out_size, out) })
}

fn chosen(option: c_int) -> Result<Inputs> {
    match option {
        0 => Ok(Inputs::All),
        1 => Ok(Inputs::Arguments),
        2 => Ok(Inputs::Auxiliary),
        _ => bail!("option is {option}, but must be 0, 1 or 2"),
    }
}

/// Lists the names of all variables (`option` 0), the arguments (1) or the auxiliary states (2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputNames(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut nn_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        return_texts(&Graph::new(&symbol.symbol()?)?.input_names(chosen(option)?)?, out_size, out_str_array)
    })
}

/// Makes a symbol of each variable that `NNSymbolListInputNames` lists. The caller must free them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputVariables(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut nn_uint,
    out_sym_array: *mut *mut SymbolHandle,
) -> c_int {
    boundary(|| {
        let symbols = symbol.symbol()?.input_symbols(chosen(option)?)?;
        out!(out_size).set_count(symbols.len())?;
        out!(out_sym_array).set(SymbolHandle::of_all(symbols)?)
    })
}

/// The same as `MXSymbolFree`.
#[unsafe(no_mangle)]
pub extern "C" fn NNSymbolFree(symbol: SymbolHandle) -> c_int {
    MXSymbolFree(symbol)
}

/// The same as `MXListAllOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListAllOpNames(
    out_size: *mut nn_uint,
    out_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXListAllOpNames(out_size, out_array) }
}

/// The same as `MXSymbolListAtomicSymbolCreators`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListUniqueOps(out_size: *mut nn_uint, out_array: *mut *mut OpHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolListAtomicSymbolCreators(out_size, out_array.cast()) }
}

/// The same as `MXSymbolCreateAtomicSymbol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateAtomicSymbol(
    op: OpHandle,
    num_param: nn_uint,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolCreateAtomicSymbol(AtomicSymbolCreator(op.0), num_param, keys, vals, out) }
}

/// The same as `MXSymbolCreateVariable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateVariable(name: *const c_char, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolCreateVariable(name, out) }
}

/// The same as `MXSymbolCreateGroup`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateGroup(
    num_symbols: nn_uint,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolCreateGroup(num_symbols, symbols, out) }
}

/// The same as `MXSymbolCopy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolCopy(symbol, out) }
}

/// The same as `MXSymbolPrint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolPrint(symbol, out_str) }
}

/// The same as `MXSymbolGetAttr`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolGetAttr(symbol, key, out, success) }
}

/// The same as `MXSymbolListOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListOutputNames(
    symbol: SymbolHandle,
    out_size: *mut nn_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolListOutputs(symbol, out_size, out_str_array) }
}

/// The same as `MXSymbolGetNumOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetNumOutputs(symbol: SymbolHandle, output_count: *mut nn_uint) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolGetNumOutputs(symbol, output_count) }
}

/// The same as `MXSymbolGetInternals`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetInternals(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolGetInternals(symbol, out) }
}

/// The same as `MXSymbolGetChildren`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetChildren(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolGetChildren(symbol, out) }
}

/// The same as `MXSymbolGetOutput`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetOutput(
    symbol: SymbolHandle,
    index: nn_uint,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolGetOutput(symbol, index, out) }
}

/// The same as `MXSymbolCompose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCompose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: nn_uint,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolCompose(sym, name, num_args, keys, args) }
}
