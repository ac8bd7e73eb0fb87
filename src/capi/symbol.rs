//! Making, saving and describing symbols.

use super::boundary::guard;
use super::prelude::*;
use crate::files::local_path;
use crate::graph::{Attributes, Graph, Inputs, Symbol};
use crate::sync::Lock;

impl SymbolHandle {
    pub fn of(symbol: Symbol) -> Result<Self> {
        Self::new(Lock::new(symbol))
    }

    pub fn of_all(symbols: Vec<Symbol>) -> Result<*mut Self> {
        Ok(Returned::new(Slot::Arrays)
            .list(Self::new_all(symbols.into_iter().map(|symbol| Some(Lock::new(symbol))))?))
    }

    pub fn symbol(self) -> Result<Symbol> {
        Ok(self.get()?.lock().clone())
    }

    /// Makes the handle stand for another symbol.
    pub fn change(self, change: impl FnOnce(Symbol) -> Result<Symbol>) -> Result<()> {
        drop(self.get()?.replace(change(self.symbol()?)?));
        Ok(())
    }
}

pub unsafe fn return_texts(
    texts: &[impl AsRef<str>],
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> Result<()> {
    out!(out_size).set_count(texts.len())?;
    out!(out_str_array).set(Returned::new(Slot::Names).texts(texts)?)
}

/// Makes a symbol of one operator, which `MXSymbolCompose` then gives its inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateAtomicSymbol(
    creator: AtomicSymbolCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    boundary(|| {
        let attributes = Attributes::from_pairs(pairs!(keys, vals, num_param))?;
        out!(out).set(SymbolHandle::of(Symbol::atomic(creator.definition()?, attributes)?)?)
    })
}

/// Makes a symbol that stands for an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateVariable(name: *const c_char, out: *mut SymbolHandle) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(Symbol::variable(text!(name))?)?))
}

/// Makes a symbol with the outputs of all the given ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateGroup(
    num_symbols: u32,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    boundary(|| {
        let parts = heap::try_collect(list!(symbols, num_symbols).iter().map(|part| part.symbol()))?;
        out!(out).set(SymbolHandle::of(Symbol::group(&parts)?)?)
    })
}

/// Gives an atomic symbol its inputs, by position if `keys` is null; a variable is made for each that is missing.
/// In any other symbol it replaces variables. Unless `name` is null, it names the symbol too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCompose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: u32,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> c_int {
    boundary(|| {
        let name = if name.is_null() { None } else { Some(text!(name)) };
        let keys = texts!(keys, if keys.is_null() { 0 } else { num_args });
        let arguments = heap::try_collect(list!(args, num_args).iter().map(|argument| argument.symbol()))?;
        sym.change(|symbol| symbol.composed(name, &keys, &arguments))
    })
}

/// Loads a JSON file that any MXNet from 0.7 to 1.9 wrote.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromFile(fname: *const c_char, out: *mut SymbolHandle) -> c_int {
    boundary(|| {
        out!(out).set(SymbolHandle::of(Symbol::load(local_path(c_string!(fname))?, Mode::current().numpy)?)?)
    })
}

/// As `MXSymbolCreateFromFile`, from the file's text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromJSON(json: *const c_char, out: *mut SymbolHandle) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(Symbol::from_json(c_string!(json), Mode::current().numpy)?)?))
}

/// Saves the symbol as JSON. If it fails, a file that was there is unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToFile(symbol: SymbolHandle, fname: *const c_char) -> c_int {
    boundary(|| symbol.symbol()?.save(local_path(c_string!(fname))?, Mode::current().numpy))
}

/// Gives the symbol as JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToJSON(symbol: SymbolHandle, out_json: *mut *const c_char) -> c_int {
    boundary(|| {
        out!(out_json).set(Returned::new(Slot::Text).text(symbol.symbol()?.to_json(Mode::current().numpy)?)?)
    })
}

/// Frees the handle. The nodes live on while another symbol uses them.
#[unsafe(no_mangle)]
pub extern "C" fn MXSymbolFree(symbol: SymbolHandle) -> c_int {
    guard(|| symbol.free())
}

/// Makes a copy that shares no node with the symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(symbol.symbol()?.deep_copy()?)?))
}

/// Makes another handle for the same nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopySymbol(src: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(src.symbol()?)?))
}

/// Makes a copy without its `amp_cast` and `amp_multicast` nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolRemoveAmpCast(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    boundary(|| out!(ret_sym_handle).set(SymbolHandle::of(sym_handle.symbol()?.without_amp_casts()?)?))
}

/// Makes an atomic symbol with the operator and the parameters of the symbol's node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenAtomicSymbolFromSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    boundary(|| out!(ret_sym_handle).set(SymbolHandle::of(sym_handle.symbol()?.uncomposed()?)?))
}

/// Gives a listing of the nodes, for people.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    boundary(|| out!(out_str).set(Returned::new(Slot::Text).text(symbol.symbol()?.describe()?)?))
}

/// Gives the name of the symbol's node. `success` is 0 for a group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetName(
    symbol: SymbolHandle,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSymbolGetAttr(symbol, c"name".as_ptr(), out, success) }
}

/// Gives an attribute of the symbol's node. If there is none, `success` is 0 and `out` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    boundary(|| {
        let value = symbol.symbol()?.attribute(text!(key))?;
        out!(success).set(value.is_some().into())?;
        out!(out).set(value.map_or(Ok(std::ptr::null()), |value| Returned::new(Slot::Text).text(value))?)
    })
}

/// Sets an attribute of the symbol's node, which every symbol that shares the node then sees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    value: *const c_char,
) -> c_int {
    boundary(|| {
        symbol.change(|symbol| symbol.with_attributes(&Attributes::from_pairs([(text!(key), text!(value))])?))
    })
}

pub unsafe fn list_attributes(
    symbol: SymbolHandle,
    of_every_node: bool,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> Result<()> {
    let texts = symbol.symbol()?.list_attributes(of_every_node)?;
    out!(out_size).set_count(texts.len() / 2)?;
    out!(out).set(Returned::new(Slot::Names).texts(&texts)?)
}

/// Gives `out_size` pairs of a key and a value, for all nodes. A key has the form `node$key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttr(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { list_attributes(symbol, true, out_size, out) })
}

/// Gives `out_size` pairs of a key and a value, for the symbol's own node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttrShallow(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { list_attributes(symbol, false, out_size, out) })
}

/// Lists the names of the variables that are not auxiliary states.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListArguments(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        return_texts(&Graph::new(&symbol.symbol()?)?.input_names(Inputs::Arguments)?, out_size, out_str_array)
    })
}

/// Lists the names of the variables that operators change, such as running statistics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAuxiliaryStates(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        return_texts(&Graph::new(&symbol.symbol()?)?.input_names(Inputs::Auxiliary)?, out_size, out_str_array)
    })
}

/// Lists the names of the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListOutputs(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { return_texts(&symbol.symbol()?.output_names()?, out_size, out_str_array) })
}

/// Gives the number of outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetNumOutputs(symbol: SymbolHandle, output_count: *mut u32) -> c_int {
    boundary(|| out!(output_count).set_count(symbol.symbol()?.outputs.len()))
}

/// Makes a symbol of one output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetOutput(
    symbol: SymbolHandle,
    index: u32,
    out: *mut SymbolHandle,
) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(symbol.symbol()?.output(index as usize)?)?))
}

/// Makes a symbol of the outputs of all nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInternals(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(symbol.symbol()?.internals()?)?))
}

/// Makes a symbol of the inputs of the symbol's own nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetChildren(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(symbol.symbol()?.children()?)?))
}

/// Makes a symbol of each variable. The caller must free them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInputSymbols(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    boundary(|| {
        let symbols = sym.symbol()?.input_symbols(Inputs::All)?;
        out!(input_size).set_count(symbols.len())?;
        out!(inputs).set(SymbolHandle::of_all(symbols)?)
    })
}

/// Makes the symbol a subgraph for a control-flow operator: each value that it takes from a node with another
/// `__subgraph_name__` attribute becomes a variable. Gives a new symbol for each such value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCutSubgraph(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    boundary(|| {
        sym.change(|symbol| {
            let (subgraph, values) = symbol.cut_subgraph()?;
            out!(input_size).set_count(values.len())?;
            out!(inputs).set(SymbolHandle::of_all(values)?)?;
            Ok(subgraph)
        })
    })
}
