/* NNVM's names for operators and symbols.
 *
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_NNVM_C_API_H_
#define MXKEEL_NNVM_C_API_H_

#include "../mxnet/c_api_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The same as `MXGetLastError`.
 */
const char *NNGetLastError(void);

/**
 * Sets the calling thread's last error. Within a callback, that fails the call which the callback serves.
 */
void NNAPISetLastError(const char *msg);

/**
 * Finds an operator by its name or an alias.
 */
int NNGetOpHandle(const char *op_name, OpHandle *op_out);

/**
 * As `MXSymbolGetAtomicSymbolInfo`.
 */
int NNGetOpInfo(OpHandle op, const char **name, const char **description, nn_uint *num_args,
    const char ***arg_names, const char ***arg_type_infos, const char ***arg_descriptions,
    const char **return_type);

/**
 * Sets several attributes, as `MXSymbolSetAttr` sets one.
 */
int NNSymbolSetAttrs(SymbolHandle symbol, nn_uint num_param, const char **keys, const char **values);

/**
 * As `MXSymbolListAttr` if `recursive_option` is 0, and else as `MXSymbolListAttrShallow`.
 */
int NNSymbolListAttrs(SymbolHandle symbol, int recursive_option, nn_uint *out_size, const char ***out);

/**
 * Lists the names of all variables (`option` 0), the arguments (1) or the auxiliary states (2).
 */
int NNSymbolListInputNames(SymbolHandle symbol, int option, nn_uint *out_size, const char ***out_str_array);

/**
 * Makes a symbol of each variable that `NNSymbolListInputNames` lists. The caller must free them.
 */
int NNSymbolListInputVariables(SymbolHandle symbol, int option, nn_uint *out_size,
    SymbolHandle **out_sym_array);

/**
 * The same as `MXSymbolFree`.
 */
int NNSymbolFree(SymbolHandle symbol);

/**
 * The same as `MXListAllOpNames`.
 */
int NNListAllOpNames(nn_uint *out_size, const char ***out_array);

/**
 * The same as `MXSymbolListAtomicSymbolCreators`.
 */
int NNListUniqueOps(nn_uint *out_size, OpHandle **out_array);

/**
 * The same as `MXSymbolCreateAtomicSymbol`.
 */
int NNSymbolCreateAtomicSymbol(OpHandle op, nn_uint num_param, const char **keys, const char **vals,
    SymbolHandle *out);

/**
 * The same as `MXSymbolCreateVariable`.
 */
int NNSymbolCreateVariable(const char *name, SymbolHandle *out);

/**
 * The same as `MXSymbolCreateGroup`.
 */
int NNSymbolCreateGroup(nn_uint num_symbols, SymbolHandle *symbols, SymbolHandle *out);

/**
 * The same as `MXSymbolCopy`.
 */
int NNSymbolCopy(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolPrint`.
 */
int NNSymbolPrint(SymbolHandle symbol, const char **out_str);

/**
 * The same as `MXSymbolGetAttr`.
 */
int NNSymbolGetAttr(SymbolHandle symbol, const char *key, const char **out, int *success);

/**
 * The same as `MXSymbolListOutputs`.
 */
int NNSymbolListOutputNames(SymbolHandle symbol, nn_uint *out_size, const char ***out_str_array);

/**
 * The same as `MXSymbolGetNumOutputs`.
 */
int NNSymbolGetNumOutputs(SymbolHandle symbol, nn_uint *output_count);

/**
 * The same as `MXSymbolGetInternals`.
 */
int NNSymbolGetInternals(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolGetChildren`.
 */
int NNSymbolGetChildren(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolGetOutput`.
 */
int NNSymbolGetOutput(SymbolHandle symbol, nn_uint index, SymbolHandle *out);

/**
 * The same as `MXSymbolCompose`.
 */
int NNSymbolCompose(SymbolHandle sym, const char *name, nn_uint num_args, const char **keys,
    SymbolHandle *args);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNAddControlDeps(SymbolHandle handle, SymbolHandle src_dep);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphCreate(SymbolHandle symbol, GraphHandle *graph);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphFree(GraphHandle handle);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphGetSymbol(GraphHandle graph, SymbolHandle *symbol);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphSetJSONAttr(GraphHandle handle, const char *key, const char *json_value);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphGetJSONAttr(GraphHandle handle, const char *key, const char **json_out, int *success);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphSetNodeEntryListAttr_(GraphHandle handle, const char *key, SymbolHandle list);

/**
 * Always fails: NNVM graphs and their passes are not supported.
 */
int NNGraphApplyPasses(GraphHandle src, nn_uint num_pass, const char **pass_names, GraphHandle *dst);

#ifdef __cplusplus
}
#endif

#endif
