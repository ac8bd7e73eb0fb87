/* Packed functions.
 *
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_MXNET_RUNTIME_C_RUNTIME_API_H_
#define MXKEEL_MXNET_RUNTIME_C_RUNTIME_API_H_

#include "../../mxnet/c_api_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Lists the names of the packed functions. The list is static.
 */
int MXNetFuncListGlobalNames(int *out_size, const char ***out_array);

/**
 * Finds a packed function, or gives null if there is none of that name.
 */
int MXNetFuncGetGlobal(const char *name, MXNetFunctionHandle *out);

/**
 * Calls a packed function. The caller must free an object or an array that it returns.
 */
int MXNetFuncCall(MXNetFunctionHandle func, union MXNetValue *arg_values, int *type_codes, int num_args,
    union MXNetValue *ret_val, int *ret_type_code);

/**
 * Does nothing but check the handle, since every packed function is static.
 */
int MXNetFuncFree(MXNetFunctionHandle func);

/**
 * Frees an object that a packed function returned.
 */
int MXNetObjectFree(MXNetObjectHandle obj);

#ifdef __cplusplus
}
#endif

#endif
