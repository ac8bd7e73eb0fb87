/* Functions that MXNet's own tests use.
 *
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_MXNET_C_API_TEST_H_
#define MXKEEL_MXNET_C_API_TEST_H_

#include "../mxnet/c_api_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Gives the value of an environment variable, or null.
 */
int MXGetEnv(const char *name, const char **value);

/**
 * Sets an environment variable, or removes it if `value` is null. Like `setenv`, it is not thread-safe.
 */
int MXSetEnv(const char *name, const char *value);

/**
 * Always fails: partitioning a graph by operator names is not supported.
 */
int MXBuildSubgraphByOpNames(SymbolHandle sym_handle, const char *prop_name, uint32_t num_ops,
    const char **op_names, SymbolHandle *ret_sym_handle);

/**
 * Always fails: partitioning a graph by operator names is not supported.
 */
int MXSetSubgraphPropertyOpNames(const char *prop_name, uint32_t num_ops, const char **op_names);

/**
 * Always fails: partitioning a graph by operator names is not supported.
 */
int MXSetSubgraphPropertyOpNamesV2(const char *prop_name, uint32_t num_ops, const char **op_names);

/**
 * Always fails: partitioning a graph by operator names is not supported.
 */
int MXRemoveSubgraphPropertyOpNames(const char *prop_name);

/**
 * Always fails: partitioning a graph by operator names is not supported.
 */
int MXRemoveSubgraphPropertyOpNamesV2(const char *prop_name);

/**
 * Always fails: the bridge to TVM is not supported; exchange arrays through DLPack.
 */
int MXTVMBridge(void *pregister);

#ifdef __cplusplus
}
#endif

#endif
