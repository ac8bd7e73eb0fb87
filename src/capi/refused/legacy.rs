//! Older and internal interfaces.

use super::*;

const FUNCTIONS: &str = "there are no legacy functions; use MXImperativeInvoke";
const SYMBOLIC_GRADIENT: &str = "it is not implemented in MXNet 1.9.1 either; use an executor or autograd";
const PASSES: &str = "NNVM graphs and their passes are not supported";

/// Always fails: there are no legacy functions; use MXImperativeInvoke.
#[unsafe(no_mangle)]
pub extern "C" fn MXGetFunction(name: *const c_char, out: *mut FunctionHandle) -> c_int {
    refuse("MXGetFunction", FUNCTIONS)
}

/// Always fails: there are no legacy functions; use MXImperativeInvoke.
#[unsafe(no_mangle)]
pub extern "C" fn MXFuncGetInfo(
    fun: FunctionHandle,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    refuse("MXFuncGetInfo", FUNCTIONS)
}

/// Always fails: there are no legacy functions; use MXImperativeInvoke.
#[unsafe(no_mangle)]
pub extern "C" fn MXFuncDescribe(
    fun: FunctionHandle,
    num_use_vars: *mut u32,
    num_scalars: *mut u32,
    num_mutate_vars: *mut u32,
    type_mask: *mut c_int,
) -> c_int {
    refuse("MXFuncDescribe", FUNCTIONS)
}

/// Always fails: there are no legacy functions; use MXImperativeInvoke.
#[unsafe(no_mangle)]
pub extern "C" fn MXFuncInvoke(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
) -> c_int {
    refuse("MXFuncInvoke", FUNCTIONS)
}

/// Always fails: there are no legacy functions; use MXImperativeInvoke.
#[unsafe(no_mangle)]
pub extern "C" fn MXFuncInvokeEx(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *mut c_char,
    param_vals: *mut *mut c_char,
) -> c_int {
    refuse("MXFuncInvokeEx", FUNCTIONS)
}

/// Always fails: it is not implemented in MXNet 1.9.1 either; use an executor or autograd.
#[unsafe(no_mangle)]
pub extern "C" fn MXSymbolGrad(
    sym: SymbolHandle,
    num_wrt: u32,
    wrt: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    refuse("MXSymbolGrad", SYMBOLIC_GRADIENT)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNAddControlDeps(handle: SymbolHandle, src_dep: SymbolHandle) -> c_int {
    refuse("NNAddControlDeps", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphCreate(symbol: SymbolHandle, graph: *mut GraphHandle) -> c_int {
    refuse("NNGraphCreate", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphFree(handle: GraphHandle) -> c_int {
    refuse("NNGraphFree", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphGetSymbol(graph: GraphHandle, symbol: *mut SymbolHandle) -> c_int {
    refuse("NNGraphGetSymbol", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphSetJSONAttr(
    handle: GraphHandle,
    key: *const c_char,
    json_value: *const c_char,
) -> c_int {
    refuse("NNGraphSetJSONAttr", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphGetJSONAttr(
    handle: GraphHandle,
    key: *const c_char,
    json_out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    refuse("NNGraphGetJSONAttr", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphSetNodeEntryListAttr_(
    handle: GraphHandle,
    key: *const c_char,
    list: SymbolHandle,
) -> c_int {
    refuse("NNGraphSetNodeEntryListAttr_", PASSES)
}

/// Always fails: NNVM graphs and their passes are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphApplyPasses(
    src: GraphHandle,
    num_pass: nn_uint,
    pass_names: *mut *const c_char,
    dst: *mut GraphHandle,
) -> c_int {
    refuse("NNGraphApplyPasses", PASSES)
}
