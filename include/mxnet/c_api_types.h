/* The types that the other headers share.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_MXNET_C_API_TYPES_H_
#define MXKEEL_MXNET_C_API_TYPES_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef MXNET_DLL
#define MXNET_DLL
#endif
#ifndef NNVM_DLL
#define NNVM_DLL
#endif

/* Gives a parameter a default in C++. */
#undef DEFAULT
#ifdef __cplusplus
#define DEFAULT(x) = x
#else
#define DEFAULT(x)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The order of the callbacks that describe a custom operator.
 */
typedef enum CustomOpPropCallbacks {
  kCustomOpPropDelete,
  kCustomOpPropListArguments,
  kCustomOpPropListOutputs,
  kCustomOpPropListAuxiliaryStates,
  kCustomOpPropInferShape,
  kCustomOpPropDeclareBackwardDependency,
  kCustomOpPropCreateOperator,
  kCustomOpPropInferType,
  kCustomOpPropInferStorageType,
  kCustomOpPropBackwardInferStorageType,
} CustomOpPropCallbacks;

/**
 * The order of the callbacks that run a custom operator.
 */
typedef enum CustomOpCallbacks {
  kCustomOpDelete,
  kCustomOpForward,
  kCustomOpBackward,
} CustomOpCallbacks;

/**
 * The order of the callbacks of a custom gradient.
 */
typedef enum CustomFunctionCallbacks {
  kCustomFunctionBackward,
  kCustomFunctionDelete,
} CustomFunctionCallbacks;

/**
 * An array. Free it with `MXNDArrayFree`.
 */
typedef void *NDArrayHandle;

/**
 * A graph with a list of outputs. Free it with `MXSymbolFree`.
 */
typedef void *SymbolHandle;

typedef uint32_t mx_uint;

/**
 * A symbol that is called like an operator. Free it with `MXFreeCachedOp`.
 */
typedef void *CachedOpHandle;

/**
 * Gets a value's name, its operator's name, and a new handle for it that the callback must free.
 */
typedef void (*CachedOpMonitorCallback)(const char*, const char*, NDArrayHandle);

typedef int (*MXGenericCallback)(void);

/**
 * Functions, each with a pointer that it gets as its last argument. An enum gives their order and their real
 * types. Each returns nonzero for success.
 */
typedef struct MXCallbackList {
  int num_callbacks;
  MXGenericCallback *callbacks;
  void **contexts;
} MXCallbackList;

/**
 * Fills in the callbacks of `CustomOpPropCallbacks` for an operator with these parameters. The texts live as long as
 * the operator does.
 */
typedef int (*CustomOpPropCreator)(const char *op_type,
                                   int num_kwargs,
                                   const char **keys,
                                   const char **values,
                                   struct MXCallbackList *ret);

/**
 * A type of data iterator. It belongs to the library.
 */
typedef void *DataIterCreator;

/**
 * A data iterator. Free it with `MXDataIterFree`.
 */
typedef void *DataIterHandle;

typedef void *DLManagedTensorHandle;

typedef void (*EngineAsyncFunc)(void*, void*, void*);

typedef void (*EngineFuncParamDeleter)(void*);

typedef const void *ContextHandle;

typedef void *EngineVarHandle;

typedef const void *EngineFnPropertyHandle;

typedef void (*EngineSyncFunc)(void*, void*);

/**
 * A symbol bound to arrays. Free it with `MXExecutorFree`.
 */
typedef void *ExecutorHandle;

/**
 * Gets a value's name, a new handle for it that the callback must free, and the callback's own pointer.
 */
typedef void (*ExecutorMonitorCallback)(const char*, NDArrayHandle, void*);

/**
 * A feature that an MXNet build may have.
 */
typedef struct LibFeature {
  const char *name;
  bool enabled;
} LibFeature;

/**
 * A key-value store of parameters. Free it with `MXKVStoreFree`.
 */
typedef void *KVStoreHandle;

/**
 * Updates `local` from the pushed sum `recv`. It must free both handles.
 */
typedef void (*MXKVStoreUpdater)(int key, NDArrayHandle recv, NDArrayHandle local, void *handle);

/**
 * As `MXKVStoreUpdater`, for string keys.
 */
typedef void (*MXKVStoreStrUpdater)(const char *key, NDArrayHandle recv, NDArrayHandle local, void *handle);

typedef void (*MXKVStoreServerController)(int head, const char *body, void *controller_handle);

typedef int64_t dim_t;

/**
 * An operator; the same values as `AtomicSymbolCreator`.
 */
typedef void *OpHandle;

typedef unsigned int nn_uint;

/**
 * An operator. It belongs to the library, and never changes.
 */
typedef void *AtomicSymbolCreator;

typedef const void *FunctionHandle;

/**
 * A packed function. It belongs to the library.
 */
typedef void *MXNetFunctionHandle;

/**
 * An argument or a result of a packed function. A type code says which member holds it: 0 `v_int64`,
 * 2 `v_float64`, 4 none, 8 an object in `v_handle`, 11 `v_str`, 14 an array in `v_handle`.
 */
typedef union MXNetValue {
  int64_t v_int64;
  double v_float64;
  void *v_handle;
  const char *v_str;
} MXNetValue;

/**
 * An integer or a tuple made by a packed function. Free it with `MXNetObjectFree`.
 */
typedef void *MXNetObjectHandle;

/**
 * A model with its weights, for inference. Free it with `MXPredFree`.
 */
typedef void *PredictorHandle;

/**
 * As `ExecutorMonitorCallback`.
 */
typedef void (*PredMonitorCallback)(const char*, NDArrayHandle, void*);

/**
 * The arrays of a .params file. Free it with `MXNDListFree`.
 */
typedef void *NDListHandle;

/**
 * A domain, task, frame, event or counter of the profiler. Free it with `MXProfileDestroyHandle`.
 */
typedef void *ProfileHandle;

/**
 * An open RecordIO file. Free it with `MXRecordIOReaderFree` or `MXRecordIOWriterFree`.
 */
typedef void *RecordIOHandle;

typedef void *RtcHandle;

typedef void *CudaModuleHandle;

typedef void *CudaKernelHandle;

typedef void *GraphHandle;

/**
 * The callbacks of the operator `_Native`, which is not implemented, and a last argument for each.
 */
typedef struct NativeOpInfo {
  void (*forward)(int, float**, int*, unsigned int**, int*, void*);
  void (*backward)(int, float**, int*, unsigned int**, int*, void*);
  void (*infer_shape)(int, int*, unsigned int**, void*);
  void (*list_outputs)(char***, void*);
  void (*list_arguments)(char***, void*);
  void *p_forward;
  void *p_backward;
  void *p_infer_shape;
  void *p_list_outputs;
  void *p_list_arguments;
} NativeOpInfo;

/**
 * The callbacks of the operator `_NDArray`, which is not implemented, and a last argument for each.
 */
typedef struct NDArrayOpInfo {
  bool (*forward)(int, void**, int*, void*);
  bool (*backward)(int, void**, int*, void*);
  bool (*infer_shape)(int, int*, unsigned int**, void*);
  bool (*list_outputs)(char***, void*);
  bool (*list_arguments)(char***, void*);
  bool (*declare_backward_dependency)(const int*, const int*, const int*, int*, int**, void*);
  void *p_forward;
  void *p_backward;
  void *p_infer_shape;
  void *p_list_outputs;
  void *p_list_arguments;
  void *p_declare_backward_dependency;
} NDArrayOpInfo;

typedef float mx_float;

typedef void *AtomicSymbolHandle;

/**
 * Tells the program that the library is done with a list of callbacks.
 */
typedef int (*CustomOpDelFunc)(void *state);

/**
 * Gives a list of names that ends with null.
 */
typedef int (*CustomOpListFunc)(char ***args, void *state);

/**
 * Completes the shapes of the arguments, the outputs and the auxiliary states.
 */
typedef int (*CustomOpInferShapeFunc)(int num_input, int *ndims, int **shapes, void *state);

/**
 * Completes their element types.
 */
typedef int (*CustomOpInferTypeFunc)(int num_input, int *types, void *state);

/**
 * Gives those of the numbers in its first three lists whose arrays the backward pass needs.
 */
typedef int (*CustomOpBwdDepFunc)(const int *out_grad,
                                  const int *in_data,
                                  const int *out_data,
                                  int *num_deps,
                                  int **rdeps,
                                  void *state);

/**
 * Fills in the callbacks of `CustomOpCallbacks` for these inputs.
 */
typedef int (*CustomOpCreateFunc)(const char *ctx,
                                  int num_inputs,
                                  unsigned int **shapes,
                                  const int *ndims,
                                  const int *dtypes,
                                  struct MXCallbackList *ret,
                                  void *state);

/**
 * Runs a pass. It must free the handles. A tag is 0 for an input, 1 an output, 2 an input's gradient, 3 an
 * output's gradient, 4 an auxiliary state.
 */
typedef int (*CustomOpFBFunc)(int size, void **ptrs, int *tags, const int *reqs, int is_train, void *state);

/**
 * Gets the gradients of the outputs, then arrays for those of the inputs. It must free the handles.
 */
typedef int (*CustomFunctionBwdFunc)(int num_ograds,
                                     int num_igrads,
                                     void **ptrs,
                                     const int *reqs,
                                     int is_train,
                                     void *state);

/**
 * Tells the program that the library is done with a custom gradient.
 */
typedef int (*CustomFunctionDelFunc)(void *state);

/**
 * Completes their storage types.
 */
typedef int (*CustomOpInferStorageTypeFunc)(int num_input, int *stypes, void *state);

/**
 * Completes the storage types of the backward pass's arrays, which have the tags of `CustomOpFBFunc`.
 */
typedef int (*CustomOpBackwardInferStorageTypeFunc)(int num_input, int *stypes, int *tags, void *state);

#ifdef __cplusplus
}
#endif

#endif
