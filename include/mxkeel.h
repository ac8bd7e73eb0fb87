/* What mxkeel adds to MXNet's C API.
 *
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_MXKEEL_H_
#define MXKEEL_MXKEEL_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(MXKEEL_MXNET_C_API_TYPES_H_) && !defined(MXNET_C_API_H_)
typedef void *NDArrayHandle;
typedef void *SymbolHandle;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The operator is implemented. One that is not exists only to refuse.
 */
#define MXKEEL_OPERATOR_BUILT 1

/**
 * The operator has a gradient that is not always zero.
 */
#define MXKEEL_OPERATOR_GRADIENT 2

/**
 * The operator runs on a GPU without a round trip through the host.
 */
#define MXKEEL_OPERATOR_GPU 4

/**
 * Why a call failed.
 */
typedef enum MXKeelErrorKind {
  /**
   * No call has failed on this thread.
   */
  MXKeelNoError = 0,
  /**
   * The call changed nothing, and may work once memory has been freed or with smaller arrays.
   */
  MXKeelOutOfMemory = 1,
  MXKeelInvalidArgument = 2,
  /**
   * A handle was null, freed, foreign or of another kind.
   */
  MXKeelInvalidHandle = 3,
  /**
   * There is no such GPU, or no usable driver.
   */
  MXKeelDeviceUnavailable = 4,
  /**
   * No GPU can be used again in this process. The CPU still works.
   */
  MXKeelDeviceLost = 5,
  MXKeelIoError = 6,
  /**
   * A file or a buffer is not in the format that it should have.
   */
  MXKeelBadFile = 7,
  MXKeelNotImplemented = 8,
  /**
   * A bug in the library.
   */
  MXKeelInternalError = 9,
} MXKeelErrorKind;

/**
 * The values of every `dev_type`.
 */
typedef enum MXKeelDeviceType {
  MXKeelCPU = 1,
  MXKeelGPU = 2,
  /**
   * Host memory that a GPU can copy to and from directly.
   */
  MXKeelCPUPinned = 3,
  /**
   * Host memory that other processes can map.
   */
  MXKeelCPUShared = 5,
} MXKeelDeviceType;

/**
 * The values of every `dtype`.
 */
typedef enum MXKeelDType {
  MXKeelFloat32 = 0,
  MXKeelFloat64 = 1,
  MXKeelFloat16 = 2,
  MXKeelUint8 = 3,
  MXKeelInt32 = 4,
  MXKeelInt8 = 5,
  MXKeelInt64 = 6,
  MXKeelBool = 7,
} MXKeelDType;

/**
 * The kind of the failure that `MXGetLastError` describes.
 */
enum MXKeelErrorKind MXKeelGetLastErrorKind(void);

/**
 * As `MXNDArrayWaitToRead`, but an array that has failed raises its error every time. Call it before sending an
 * array's elements elsewhere.
 */
int MXKeelCheckArray(NDArrayHandle handle);

/**
 * Limits the memory of a device's arrays and scratch. `limit` reads like `512MiB`, `8G` or `80%`; the empty
 * string removes the limit. Arrays that exist stay valid under a lower one.
 */
int MXKeelSetMemoryLimit(int dev_type, int dev_id, const char *limit);

/**
 * Gives one figure by name. For the device's pool: `live_bytes`, `cached_bytes`, `peak_bytes`, `limit_bytes`
 * (0 for none), `allocations`, `failed_allocations`, and the totals of what the tape has done to save memory:
 * `evicted_bytes`, `recomputed_bytes`, and `moved_bytes` from a GPU to the host. For the process: `live_handles`, and
 * `host_round_trips`, the number of operators on a GPU that ran on the host for want of a kernel.
 * The difference between two readings of `heap_blocks` is the growth in the library's own small allocations.
 */
int MXKeelGetStatistic(int dev_type, int dev_id, const char *name, uint64_t *out);

/**
 * Makes a device's `peak_bytes` start again from its `live_bytes`.
 */
int MXKeelResetPeakMemory(int dev_type, int dev_id);

/**
 * Starts a new memory history that holds the latest `events` allocations and frees, or ends it if that is 0. While
 * there is one, it knows which operator made each block since, and out-of-memory messages name the largest holders.
 */
int MXKeelSetMemoryHistory(uint64_t events);

/**
 * Gives the memory history as JSON, which `mxkeel memory-report` turns into a page.
 */
int MXKeelGetMemorySnapshot(const char **out);

/**
 * Predicts, without running anything, the bytes that a predictor on the CPU takes for these input shapes, given as
 * for `MXPredCreate`: those of its weights and inputs, and the peak of the pool during a forward pass.
 */
int MXKeelEstimateMemory(SymbolHandle symbol, uint32_t num_inputs, const char **input_keys,
    const uint32_t *shape_indptr, const int64_t *shape_data, uint64_t *resident_bytes, uint64_t *peak_bytes);

/**
 * Gives the steps of a forward pass on the CPU as text for people, one to a line, each with the nodes whose work it
 * does. The shapes are given as to `MXKeelEstimateMemory`.
 */
int MXKeelDescribePlan(SymbolHandle symbol, uint32_t num_inputs, const char **input_keys,
    const uint32_t *shape_indptr, const int64_t *shape_data, const char **out);

/**
 * Gives a JSON object with the library's `version`, its `instruction_set` and `threads`, the `capacity` of the host
 * in bytes, the bytes still `available`, and whether the `machine` or the `cgroup` is what that is `bound_by`.
 */
int MXKeelDescribe(const char **out);

/**
 * Gives a JSON object with a GPU's `name` and compute `capability`, the newest `cuda` that its driver supports, and
 * for `cublas` and `cudnn` the copy in use or why none is. It starts both libraries on that GPU.
 */
int MXKeelDescribeGPU(int dev_id, const char **out);

/**
 * Gives the sum of the `MXKEEL_OPERATOR_` flags that hold for an operator.
 */
int MXKeelGetOperatorSupport(const char *name, int *flags);

/**
 * Lets a program test its own recovery: makes the `nth` next pass through `place` fail, on any thread, and
 * every later one too if `persistent`. An `nth` of 0 turns it off. The places are `pool_allocation`,
 * `heap_allocation`, `thread_start`, `entry_panic` and `worker_panic`. Unless `fired` is null, it gets the
 * number of failures there since the last call for that place.
 */
int MXKeelInjectFault(const char *place, uint64_t nth, bool persistent, uint64_t *fired);

/**
 * Fails the results that wait for SyncBatchNorm's calls on other devices. Call it when the program gives a step up for
 * a reason of its own, so that the next step's calls are not matched with these. A call that fails does it itself.
 */
int MXKeelCancelPending(void);

#ifdef __cplusplus
}
#endif

#endif
