/* MXNet 1.9.1's C API.
 *
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_MXNET_C_API_H_
#define MXKEEL_MXNET_C_API_H_

#include "../mxnet/c_api_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Turns recording on or off for this thread, and gives the previous setting.
 */
int MXAutogradSetIsRecording(int is_recording, int *prev);

/**
 * Turns training mode on or off for this thread, and gives the previous setting.
 */
int MXAutogradSetIsTraining(int is_training, int *prev);

/**
 * Says whether this thread is recording.
 */
int MXAutogradIsRecording(bool *curr);

/**
 * Says whether this thread is in training mode.
 */
int MXAutogradIsTraining(bool *curr);

/**
 * Makes arrays variables, whose gradients go to `grad_handles`. A request is 0 (null), 1 (write) or 3 (add).
 * With 0 the gradient may be a placeholder.
 */
int MXAutogradMarkVariables(uint32_t num_var, NDArrayHandle *var_handles, uint32_t *reqs_array,
    NDArrayHandle *grad_handles);

/**
 * Gives a new handle for a variable's gradient, or null if the array is not a variable.
 */
int MXNDArrayGetGrad(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Sets the flag of a variable that each backward pass turns on.
 */
int MXNDArraySetGradState(NDArrayHandle handle, int state);

/**
 * Gives the flag of a variable that each backward pass turns on, or 0 for any other array.
 */
int MXNDArrayGetGradState(NDArrayHandle handle, int *out);

/**
 * As `MXAutogradBackward`, with head gradients of ones and without retaining the graph.
 */
int MXAutogradComputeGradient(uint32_t num_output, NDArrayHandle *output_handles);

/**
 * As `MXAutogradBackwardEx`, for all variables and in training mode.
 */
int MXAutogradBackward(uint32_t num_output, NDArrayHandle *output_handles, NDArrayHandle *ograd_handles,
    int retain_graph);

/**
 * Differentiates recorded outputs. A head gradient is ones if it is null or a placeholder, or `ograd_handles` is null.
 * With no `var_handles`, every variable gets its gradient as it requested. Otherwise `grad_handles` gets new arrays
 * with the gradients of those variables. Unless `retain_graph` is set, the pass frees the tape, even if it fails.
 */
int MXAutogradBackwardEx(uint32_t num_output, NDArrayHandle *output_handles, NDArrayHandle *ograd_handles,
    uint32_t num_variables, NDArrayHandle *var_handles, int retain_graph, int create_graph, int is_train,
    NDArrayHandle **grad_handles, int **grad_stypes);

/**
 * Makes a symbol of the recorded operators that an array was computed by.
 */
int MXAutogradGetSymbol(NDArrayHandle handle, SymbolHandle *out);

/**
 * Makes a copy of the symbol, whatever the back end. The library optimises each graph when it runs it.
 */
int MXGenBackendSubgraph(SymbolHandle sym_handle, const char *backend, SymbolHandle *ret_sym_handle);

/**
 * As `MXGenBackendSubgraph`. The arrays may be null and stay as they are, and no new ones are made.
 */
int MXOptimizeForBackend(SymbolHandle sym_handle, const char *backend_name, int dev_type,
    SymbolHandle *ret_sym_handle, mx_uint args_len, NDArrayHandle *in_args_handle, mx_uint aux_len,
    NDArrayHandle *in_aux_handle, mx_uint num_options, const char **keys, const char **vals,
    uint32_t num_input_shapes, const char **input_shape_names, const int64_t *input_shape_data,
    const uint32_t *input_shape_idx, uint32_t num_input_dtypes, const char **input_dtype_names,
    const int *input_dtypes, uint32_t num_input_stypes, const char **input_stype_names,
    const int *input_stypes, bool skip_infer, int *new_args_cnt, NDArrayHandle **new_args_handle,
    char ***new_arg_names_handle, int *new_aux_cnt, NDArrayHandle **new_aux_handle,
    char ***new_aux_names_handle);

/**
 * As `MXCreateCachedOpEx`, without flags.
 */
int MXCreateCachedOp(SymbolHandle handle, CachedOpHandle *out);

/**
 * Prepares a symbol to be called, from any number of threads at once. With the flags `static_alloc` and
 * `static_shape`, a custom operator keeps its instance from call to call. Flags change nothing else: plans are
 * always cached, and memory always comes from the pool.
 */
int MXCreateCachedOpEx(SymbolHandle handle, int num_flags, const char **keys, const char **vals,
    CachedOpHandle *out);

/**
 * The same as `MXCreateCachedOpEx`, whose result is always thread-safe.
 */
int MXCreateCachedOpEX(SymbolHandle handle, int num_flags, const char **keys, const char **vals,
    CachedOpHandle *out, bool thread_safe DEFAULT(false));

/**
 * Frees the cached operator. Calls of it that are on the tape can still be differentiated.
 */
int MXFreeCachedOp(CachedOpHandle handle);

/**
 * As `MXInvokeCachedOpEx`, without the storage types.
 */
int MXInvokeCachedOp(CachedOpHandle handle, int num_inputs, NDArrayHandle *inputs, int *num_outputs,
    NDArrayHandle **outputs);

/**
 * Runs the symbol on its arguments and auxiliary states, in the order of `NNSymbolListInputNames`. Outputs are
 * as for `MXImperativeInvokeEx`.
 */
int MXInvokeCachedOpEx(CachedOpHandle handle, int num_inputs, NDArrayHandle *inputs, int *num_outputs,
    NDArrayHandle **outputs, const int **out_stypes);

/**
 * Shows `callback` each operator's outputs, and with `monitor_all` its inputs too. Null removes the callback.
 */
int MXCachedOpRegisterOpHook(CachedOpHandle handle, CachedOpMonitorCallback callback, bool monitor_all);

/**
 * Puts `outputs` on the tape as computed from `inputs`, with a gradient that `callbacks` computes.
 */
int MXCustomFunctionRecord(int num_inputs, NDArrayHandle *inputs, int num_outputs, NDArrayHandle *outputs,
    struct MXCallbackList *callbacks);

/**
 * Registers a type of operator for `Custom`'s parameter `op_type`.
 */
int MXCustomOpRegister(const char *op_type, CustomOpPropCreator creator);

/**
 * Lists the types of data iterator. The list is static.
 */
int MXListDataIters(uint32_t *out_size, DataIterCreator **out_array);

/**
 * Describes a type of data iterator and its parameters. All of it is static.
 */
int MXDataIterGetIterInfo(DataIterCreator creator, const char **name, const char **description,
    uint32_t *num_args, const char ***arg_names, const char ***arg_type_infos,
    const char ***arg_descriptions);

/**
 * Opens an iterator's files. A parameter that it doesn't know is an error.
 */
int MXDataIterCreateIter(DataIterCreator handle, uint32_t num_param, const char **keys, const char **vals,
    DataIterHandle *out);

/**
 * Frees an iterator. The arrays that it gave out stay.
 */
int MXDataIterFree(DataIterHandle handle);

/**
 * Makes the next batch and gives 1, or gives 0 at the end of an epoch. After a failure the next call makes the
 * same batch, unless one of its examples is damaged.
 */
int MXDataIterNext(DataIterHandle handle, int *out);

/**
 * Starts the next epoch.
 */
int MXDataIterBeforeFirst(DataIterHandle handle);

/**
 * Gives a new handle for the data of the latest batch. Later batches don't overwrite it.
 */
int MXDataIterGetData(DataIterHandle handle, NDArrayHandle *out);

/**
 * Likewise for its labels.
 */
int MXDataIterGetLabel(DataIterHandle handle, NDArrayHandle *out);

/**
 * Gives the number of each example of the latest batch. The list stays until the iterator's next batch.
 */
int MXDataIterGetIndex(DataIterHandle handle, uint64_t **out_index, uint64_t *out_size);

/**
 * Gives how many of the last examples of the latest batch only fill it up.
 */
int MXDataIterGetPadNum(DataIterHandle handle, int *pad);

/**
 * Gives a `DLManagedTensor` over the elements of a dense array, once they have been computed. They stay at that
 * address until its deleter is called, even if the array is freed.
 */
int MXNDArrayToDLPack(NDArrayHandle handle, DLManagedTensorHandle *out_dlpack);

/**
 * Calls the deleter of a `DLManagedTensor`, if neither is null.
 */
int MXNDArrayCallDLPackDeleter(DLManagedTensorHandle dlpack);

/**
 * As `MXNDArrayFromDLPackEx`, for a `DLManagedTensor` that lasts until its deleter is called.
 */
int MXNDArrayFromDLPack(DLManagedTensorHandle dlpack, NDArrayHandle *out_handle);

/**
 * Makes an array over the memory of a contiguous and aligned `DLManagedTensor`. The call that lets go of that
 * memory last calls the tensor's deleter, with a copy of the structure if `transient_handle` is set. If this call
 * fails, the tensor is still the caller's.
 */
int MXNDArrayFromDLPackEx(DLManagedTensorHandle dlpack, bool transient_handle, NDArrayHandle *out_handle);

/**
 * As `MXEnginePushAsyncND`, with no arrays. There are no engine variables, so both counts must be 0.
 */
int MXEnginePushAsync(EngineAsyncFunc async_func, void *func_param, EngineFuncParamDeleter deleter,
    ContextHandle ctx_handle, EngineVarHandle const_vars_handle, int num_const_vars,
    EngineVarHandle mutable_vars_handle, int num_mutable_vars,
    EngineFnPropertyHandle prop_handle DEFAULT(NULL), int priority DEFAULT(0),
    const char *opr_name DEFAULT(NULL), bool wait DEFAULT(false));

/**
 * As `MXEnginePushSyncND`, with no arrays. There are no engine variables, so both counts must be 0.
 */
int MXEnginePushSync(EngineSyncFunc sync_func, void *func_param, EngineFuncParamDeleter deleter,
    ContextHandle ctx_handle, EngineVarHandle const_vars_handle, int num_const_vars,
    EngineVarHandle mutable_vars_handle, int num_mutable_vars,
    EngineFnPropertyHandle prop_handle DEFAULT(NULL), int priority DEFAULT(0),
    const char *opr_name DEFAULT(NULL));

/**
 * As `MXEnginePushSyncND`, for a function that gets a `CallbackOnComplete` too. The call returns once that has
 * been called, from any thread, and fails if it was given an error. So completion must not wait for anything that
 * this thread does later.
 */
int MXEnginePushAsyncND(EngineAsyncFunc async_func, void *func_param, EngineFuncParamDeleter deleter,
    ContextHandle ctx_handle, NDArrayHandle *const_nds_handle, int num_const_nds,
    NDArrayHandle *mutable_nds_handle, int num_mutable_nds, EngineFnPropertyHandle prop_handle DEFAULT(NULL),
    int priority DEFAULT(0), const char *opr_name DEFAULT(NULL), bool wait DEFAULT(false));

/**
 * Waits for the arrays, raising their failures, and then runs the function with a `RunContext`.
 * `ctx_handle` points to a device type and number in host memory. The function may call the library, and must not
 * throw. `deleter`, unless it is null, is called once before this returns, even if it fails.
 */
int MXEnginePushSyncND(EngineSyncFunc sync_func, void *func_param, EngineFuncParamDeleter deleter,
    ContextHandle ctx_handle, NDArrayHandle *const_nds_handle, int num_const_nds,
    NDArrayHandle *mutable_nds_handle, int num_mutable_nds, EngineFnPropertyHandle prop_handle DEFAULT(NULL),
    int priority DEFAULT(0), const char *opr_name DEFAULT(NULL));

/**
 * As `MXExecutorBindEX`, on one device.
 */
int MXExecutorBind(SymbolHandle symbol, int dev_type, int dev_id, uint32_t len, NDArrayHandle *in_args,
    NDArrayHandle *arg_grads, uint32_t *grad_reqs, uint32_t aux_len, NDArrayHandle *aux_states,
    ExecutorHandle *out);

/**
 * The same as `MXExecutorBindEX`.
 */
int MXExecutorBindX(SymbolHandle symbol, int dev_type, int dev_id, uint32_t num_groups, const char **groups,
    const int *group_types, const int *group_ids, uint32_t len, NDArrayHandle *in_args,
    NDArrayHandle *arg_grads, uint32_t *grad_reqs, uint32_t aux_len, NDArrayHandle *aux_states,
    ExecutorHandle *out);

/**
 * Binds a symbol to arrays. Each argument has a gradient, which may be null, and a request: 0 (null), 1 (write)
 * or 3 (add). A gradient may have any type, and any shape of the right size; with 0 it may be a placeholder.
 * A node whose `ctx_group` is among `groups` runs on that group's device. Unless `shared_exec` is null, the two take
 * their memory in turns: a forward pass of one may end the other's outputs and backward pass.
 */
int MXExecutorBindEX(SymbolHandle symbol, int dev_type, int dev_id, uint32_t num_groups, const char **groups,
    const int *group_types, const int *group_ids, uint32_t len, NDArrayHandle *in_args,
    NDArrayHandle *arg_grads, uint32_t *grad_reqs, uint32_t aux_len, NDArrayHandle *aux_states,
    ExecutorHandle shared_exec, ExecutorHandle *out);

/**
 * Frees the executor. Its arrays live on while they have handles.
 */
int MXExecutorFree(ExecutorHandle handle);

/**
 * Computes the outputs from the bound arrays. After a failure, the next call works.
 */
int MXExecutorForward(ExecutorHandle handle, int is_train);

/**
 * As `MXExecutorBackwardEx`, in training mode.
 */
int MXExecutorBackward(ExecutorHandle handle, uint32_t len, NDArrayHandle *head_grads);

/**
 * Computes the gradients of the last forward pass, or runs the first. An output whose head gradient is missing, null
 * or a placeholder gets ones. A head gradient that nothing reads, such as a loss's, may be any array.
 */
int MXExecutorBackwardEx(ExecutorHandle handle, uint32_t len, NDArrayHandle *head_grads, int is_train);

/**
 * Gives new handles for the arrays that each forward pass writes. Ask again after each pass for an output whose
 * shape depends on values.
 */
int MXExecutorOutputs(ExecutorHandle handle, uint32_t *out_size, NDArrayHandle **out);

/**
 * Gives a listing of the nodes, and the memory that the values of a forward pass take.
 */
int MXExecutorPrint(ExecutorHandle handle, const char **out_str);

/**
 * Makes a copy of the symbol that the executor runs.
 */
int MXExecutorGetOptimizedSymbol(ExecutorHandle handle, SymbolHandle *out);

/**
 * As `MXExecutorSetMonitorCallbackEX`, for outputs only.
 */
int MXExecutorSetMonitorCallback(ExecutorHandle handle, ExecutorMonitorCallback callback,
    void *callback_handle);

/**
 * Shows `callback` each operator's outputs in a forward pass, and the gradients of its inputs in a backward pass. With
 * `monitor_all` it also sees the inputs, and the gradients of the outputs.
 */
int MXExecutorSetMonitorCallbackEX(ExecutorHandle handle, ExecutorMonitorCallback callback,
    void *callback_handle, bool monitor_all);

/**
 * Infers all shapes and types from those given by name, makes arrays of zeros, and binds the symbol to them.
 * The caller must free the handles that it gets; a gradient's is null if its request is.
 *
 * Requests are one word for all arguments (`grad_req_len` 0), one for each (`grad_req_names` null), or by name.
 * `shared_exec` is as for `MXExecutorBindEX`. If `*buffer_len` is -1, no array is shared. Otherwise the auxiliary
 * states and the arguments in `shared_arg_names` come from `shared_exec`, or are new without it; the other
 * arguments reuse the named buffers, and the updated list comes back.
 */
int MXExecutorSimpleBindEx64(SymbolHandle symbol, int dev_type, int dev_id, uint32_t num_groups,
    const char **groups, const int *group_types, const int *group_ids, uint32_t grad_req_len,
    const char **grad_req_names, const char **grad_reqs, uint32_t num_shapes, const char **shape_names,
    const int64_t *shape_data, const uint32_t *shape_idx, uint32_t num_dtypes, const char **dtype_names,
    const int *dtypes, uint32_t num_stypes, const char **stype_names, const int *stypes,
    uint32_t num_shared_args, const char **shared_arg_names, int *buffer_len, const char **buffer_names,
    NDArrayHandle *buffers, const char ***updated_names, NDArrayHandle **updated_buffers,
    uint32_t *num_in_args, NDArrayHandle **in_args, NDArrayHandle **arg_grads, uint32_t *num_aux_states,
    NDArrayHandle **aux_states, ExecutorHandle shared_exec, ExecutorHandle *out);

/**
 * As `MXExecutorSimpleBindEx64`, with 32-bit dimensions.
 */
int MXExecutorSimpleBindEx(SymbolHandle symbol, int dev_type, int dev_id, uint32_t num_groups,
    const char **groups, const int *group_types, const int *group_ids, uint32_t grad_req_len,
    const char **grad_req_names, const char **grad_reqs, uint32_t num_shapes, const char **shape_names,
    const int *shape_data, const uint32_t *shape_idx, uint32_t num_dtypes, const char **dtype_names,
    const int *dtypes, uint32_t num_stypes, const char **stype_names, const int *stypes,
    uint32_t num_shared_args, const char **shared_arg_names, int *buffer_len, const char **buffer_names,
    NDArrayHandle *buffers, const char ***updated_names, NDArrayHandle **updated_buffers,
    uint32_t *num_in_args, NDArrayHandle **in_args, NDArrayHandle **arg_grads, uint32_t *num_aux_states,
    NDArrayHandle **aux_states, ExecutorHandle shared_exec, ExecutorHandle *out);

/**
 * As `MXExecutorSimpleBindEx64`, with unsigned 32-bit dimensions.
 */
int MXExecutorSimpleBind(SymbolHandle symbol, int dev_type, int dev_id, uint32_t num_groups,
    const char **groups, const int *group_types, const int *group_ids, uint32_t grad_req_len,
    const char **grad_req_names, const char **grad_reqs, uint32_t num_shapes, const char **shape_names,
    const uint32_t *shape_data, const uint32_t *shape_idx, uint32_t num_dtypes, const char **dtype_names,
    const int *dtypes, uint32_t num_stypes, const char **stype_names, const int *stypes,
    uint32_t num_shared_args, const char **shared_arg_names, int *buffer_len, const char **buffer_names,
    NDArrayHandle *buffers, const char ***updated_names, NDArrayHandle **updated_buffers,
    uint32_t *num_in_args, NDArrayHandle **in_args, NDArrayHandle **arg_grads, uint32_t *num_aux_states,
    NDArrayHandle **aux_states, ExecutorHandle shared_exec, ExecutorHandle *out);

/**
 * Makes an executor like `shared_exec` for other input shapes, whose arrays and outputs are views of the old ones
 * if they fit. An array may grow, into new memory, only with `allow_up_sizing`, and one that is not named may
 * change its shape only with `partial_shaping`.
 */
int MXExecutorReshapeEx(int partial_shaping, int allow_up_sizing, int dev_type, int dev_id,
    uint32_t num_groups, const char **groups, const int *group_types, const int *group_ids,
    uint32_t num_shapes, const char **shape_names, const int *shape_data, const uint32_t *shape_idx,
    uint32_t *num_in_args, NDArrayHandle **in_args, NDArrayHandle **arg_grads, uint32_t *num_aux_states,
    NDArrayHandle **aux_states, ExecutorHandle shared_exec, ExecutorHandle *out);

/**
 * As `MXExecutorReshapeEx`, with unsigned dimensions.
 */
int MXExecutorReshape(int partial_shaping, int allow_up_sizing, int dev_type, int dev_id,
    uint32_t num_groups, const char **groups, const int *group_types, const int *group_ids,
    uint32_t num_shapes, const char **shape_names, const uint32_t *shape_data, const uint32_t *shape_idx,
    uint32_t *num_in_args, NDArrayHandle **in_args, NDArrayHandle **arg_grads, uint32_t *num_aux_states,
    NDArrayHandle **aux_states, ExecutorHandle shared_exec, ExecutorHandle *out);

/**
 * The message of the calling thread's last failure, as `Type: text`. It stays until that thread's next failure.
 */
const char *MXGetLastError(void);

/**
 * Gives 10901, the version of MXNet whose API this is.
 */
int MXGetVersion(int *out);

/**
 * Lists MXNet's build features and whether each is on. The list is static. `MXKEEL` is on only in this library.
 */
int MXLibInfoFeatures(const struct LibFeature **lib_features, size_t *size);

/**
 * Says that the program is about to exit, so that the deleters of its custom operators are no longer called,
 * and the profiler writes the events that it still holds, as does the memory history if it has a file. Exit is safe without it, and every call still works after it.
 */
int MXNotifyShutdown(void);

/**
 * Sets how many threads the operators that the calling thread starts may use. A number below 1 means 1.
 */
int MXSetNumOMPThreads(int thread_num);

/**
 * Stores a hint for batching queued operators, and gives the last one. Nothing is queued, so it has no effect.
 */
int MXEngineSetBulkSize(int bulk_size, int *prev_bulk_size);

/**
 * Waits for all GPUs. Fails if this thread's work caused a deferred failure that has not been reported, and
 * some array still has it.
 */
int MXNDArrayWaitAll(void);

/**
 * Gives the number of GPUs, which is 0 if there is no usable driver.
 */
int MXGetGPUCount(int *out);

/**
 * Gives a GPU's free and total memory in MiB.
 */
int MXGetGPUMemoryInformation(int dev, int *free_mem, int *total_mem);

/**
 * Gives a GPU's free and total memory in bytes.
 */
int MXGetGPUMemoryInformation64(int dev, uint64_t *free_mem, uint64_t *total_mem);

/**
 * Returns the memory that a device's pool has cached to the system.
 */
int MXStorageEmptyCache(int dev_type, int dev_id);

/**
 * Gives 0 if shapes follow the legacy rules, 1 if they follow numpy's on this thread, and 2 if on all threads.
 */
int MXIsNumpyShape(int *curr);

/**
 * Sets the shape rules, with the codes of `MXIsNumpyShape`, and gives the previous code.
 */
int MXSetIsNumpyShape(int is_np_shape, int *prev);

/**
 * Makes a store. One whose type has `device` or `nccl` in it keeps each value on one of the devices that push
 * to it, and any other on the CPU. Distributed types are refused, except to a server or a scheduler.
 */
int MXKVStoreCreate(const char *kind, KVStoreHandle *out);

/**
 * Frees the store.
 */
int MXKVStoreFree(KVStoreHandle handle);

/**
 * Stores a copy of each value under a new key.
 */
int MXKVStoreInit(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals);

/**
 * As `MXKVStoreInit`, with string keys.
 */
int MXKVStoreInitEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals);

/**
 * Sums the values of each key, and gives the sum to the updater, or stores it if there is none.
 */
int MXKVStorePush(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals, int priority);

/**
 * As `MXKVStorePush`, with string keys.
 */
int MXKVStorePushEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals, int priority);

/**
 * Copies the value of each key to an array.
 */
int MXKVStorePull(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals, int priority);

/**
 * As `MXKVStorePull`, with string keys.
 */
int MXKVStorePullEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals, int priority);

/**
 * As `MXKVStorePull`, which leaves sparse arrays alone. Without `ignore_sparse` they get the whole value too.
 */
int MXKVStorePullWithSparse(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals,
    int priority, bool ignore_sparse);

/**
 * As `MXKVStorePullWithSparse`, with string keys.
 */
int MXKVStorePullWithSparseEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals,
    int priority, bool ignore_sparse);

/**
 * Gives each `row_sparse` array the rows of its key that its entry of `row_ids` names, in any order.
 */
int MXKVStorePullRowSparse(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals,
    const NDArrayHandle *row_ids, int priority);

/**
 * As `MXKVStorePullRowSparse`, with string keys.
 */
int MXKVStorePullRowSparseEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals,
    const NDArrayHandle *row_ids, int priority);

/**
 * Initializes keys, then pulls.
 */
int MXKVStoreBroadcast(KVStoreHandle handle, mx_uint vnum, const int *vkeys, mx_uint onum, const int *okeys,
    NDArrayHandle *vals, NDArrayHandle *outs, int priority);

/**
 * As `MXKVStoreBroadcast`, with string keys.
 */
int MXKVStoreBroadcastEx(KVStoreHandle handle, mx_uint vnum, const char **vkeys, mx_uint onum,
    const char **okeys, NDArrayHandle *vals, NDArrayHandle *outs, int priority);

/**
 * Pushes, then pulls.
 */
int MXKVStorePushPull(KVStoreHandle handle, mx_uint vnum, const int *vkeys, mx_uint onum, const int *okeys,
    NDArrayHandle *vals, NDArrayHandle *outs, int priority);

/**
 * As `MXKVStorePushPull`, with string keys.
 */
int MXKVStorePushPullEx(KVStoreHandle handle, mx_uint vnum, const char **vkeys, mx_uint onum,
    const char **okeys, NDArrayHandle *vals, NDArrayHandle *outs, int priority);

/**
 * As `MXKVStoreSetUpdaterEx`, with one function. For a string key it gets the number of keys that were initialized
 * before that one.
 */
int MXKVStoreSetUpdater(KVStoreHandle handle, MXKVStoreUpdater updater, void *updater_handle);

/**
 * Sets the functions that a push calls to update a stored value. The push fails if one of them returns after a call
 * of its own has failed, or after `NNAPISetLastError`, without having run an operator since. With both
 * null, a push replaces the value again.
 */
int MXKVStoreSetUpdaterEx(KVStoreHandle handle, MXKVStoreUpdater updater, MXKVStoreStrUpdater str_updater,
    void *updater_handle);

/**
 * Gives the type that the store was made with.
 */
int MXKVStoreGetType(KVStoreHandle handle, const char **kind);

/**
 * Gives 0, the rank of the only worker.
 */
int MXKVStoreGetRank(KVStoreHandle handle, int *ret);

/**
 * Gives 1, the number of workers.
 */
int MXKVStoreGetGroupSize(KVStoreHandle handle, int *ret);

/**
 * Gives 0, since there are no other nodes.
 */
int MXKVStoreGetNumDeadNode(KVStoreHandle handle, int node_id, int *number, int timeout_sec DEFAULT(60));

/**
 * Gives 1 unless `DMLC_ROLE` is `server` or `scheduler`.
 */
int MXKVStoreIsWorkerNode(int *ret);

/**
 * Gives 1 if `DMLC_ROLE` is `server`.
 */
int MXKVStoreIsServerNode(int *ret);

/**
 * Gives 1 if `DMLC_ROLE` is `scheduler`.
 */
int MXKVStoreIsSchedulerNode(int *ret);

/**
 * Returns at once, since no worker uses a server.
 */
int MXKVStoreRunServer(KVStoreHandle handle, MXKVStoreServerController controller, void *controller_handle);

/**
 * Sets how later pushes are compressed: `type` is `2bit` or `none`, and `threshold` is 0.5 by default.
 */
int MXKVStoreSetGradientCompression(KVStoreHandle handle, uint32_t num_params, const char **keys,
    const char **vals);

/**
 * Has no effect, since there are no servers.
 */
int MXKVStoreSendCommmandToServers(KVStoreHandle handle, int cmd_id, const char *cmd_body);

/**
 * Takes `DMLC_ROLE` in place of the environment's. The other variables have no effect.
 */
int MXInitPSEnv(uint32_t num_vars, const char **keys, const char **vals);

/**
 * Returns at once, since there is no other worker to wait for.
 */
int MXKVStoreBarrier(KVStoreHandle handle);

/**
 * Has no effect, since there is no other worker to wait for.
 */
int MXKVStoreSetBarrierBeforeExit(KVStoreHandle handle, int barrier_before_exit);

/**
 * Makes a placeholder, which takes its shape from the first result that is written to it.
 */
int MXNDArrayCreateNone(NDArrayHandle *out);

/**
 * As `MXNDArrayCreateEx64`, for float32.
 */
int MXNDArrayCreate(const uint32_t *shape, uint32_t ndim, int dev_type, int dev_id, int delay_alloc,
    NDArrayHandle *out);

/**
 * As `MXNDArrayCreateEx64`, with 32-bit dimensions.
 */
int MXNDArrayCreateEx(const uint32_t *shape, uint32_t ndim, int dev_type, int dev_id, int delay_alloc,
    int dtype, NDArrayHandle *out);

/**
 * Makes an array with arbitrary elements. Its memory is taken now, whatever `delay_alloc` says, so that running
 * out is reported by the call that asked. Device types: 1 cpu, 2 gpu, 3 cpu_pinned, 5 cpu_shared.
 * Element types: 0 float32, 1 float64, 2 float16, 3 uint8, 4 int32, 5 int8, 6 int64, 7 bool.
 */
int MXNDArrayCreateEx64(const int64_t *shape, int ndim, int dev_type, int dev_id, int delay_alloc, int dtype,
    NDArrayHandle *out);

/**
 * Frees the handle. The elements live on while a view, a graph or the tape uses them.
 */
int MXNDArrayFree(NDArrayHandle handle);

/**
 * Makes another handle for the same elements, at the same place on the tape.
 */
int MXShallowCopyNDArray(NDArrayHandle src, NDArrayHandle *out);

/**
 * Copies `size` elements, which must be all, from `data` to the array.
 */
int MXNDArraySyncCopyFromCPU(NDArrayHandle handle, const void *data, size_t size);

/**
 * Copies `size` elements, which must be all, from the array to `data`, after the work that writes them.
 */
int MXNDArraySyncCopyToCPU(NDArrayHandle handle, void *data, size_t size);

/**
 * Copies a dense array to another of the same type and size. If one of the two is sparse, its part `i` is meant:
 * -1 for the values, and otherwise an index array. A part takes any type, and is converted. The parts are checked when the array is next used.
 */
int MXNDArraySyncCopyFromNDArray(NDArrayHandle handle_dst, NDArrayHandle handle_src, int i);

/**
 * Fails unless a sparse array's indices are in range, in order and without repeats. The check is always full.
 */
int MXNDArraySyncCheckFormat(NDArrayHandle handle, bool full_check);

/**
 * Returns once the elements have been computed. Fails if they could not be, once for each thread.
 */
int MXNDArrayWaitToRead(NDArrayHandle handle);

/**
 * As `MXNDArrayWaitToRead`; all work that reads the array has then finished too.
 */
int MXNDArrayWaitToWrite(NDArrayHandle handle);

/**
 * Gives 0 for a dense array, 1 for `row_sparse`, 2 for `csr`, and -1 for a placeholder.
 */
int MXNDArrayGetStorageType(NDArrayHandle handle, int *out_storage_type);

/**
 * Gives the element type's code, or -1 for a placeholder.
 */
int MXNDArrayGetDType(NDArrayHandle handle, int *out_dtype);

/**
 * Gives the device's type and number, which are both 0 for a placeholder.
 */
int MXNDArrayGetContext(NDArrayHandle handle, int *out_dev_type, int *out_dev_id);

/**
 * As `MXNDArrayGetShapeEx64`, with unsigned 32-bit dimensions.
 */
int MXNDArrayGetShape(NDArrayHandle handle, uint32_t *out_dim, const uint32_t **out_pdata);

/**
 * As `MXNDArrayGetShapeEx64`, with 32-bit dimensions.
 */
int MXNDArrayGetShapeEx(NDArrayHandle handle, int *out_dim, const int **out_pdata);

/**
 * Gives the rank and the dimensions. A placeholder's rank is 0, or -1 with numpy shapes. The thread's next call
 * writes over the dimensions.
 */
int MXNDArrayGetShapeEx64(NDArrayHandle handle, int *out_dim, const int64_t **out_pdata);

/**
 * Gives the address of the first element, on the array's device, or null for a placeholder. The address stays
 * valid while the array lives.
 */
int MXNDArrayGetData(NDArrayHandle handle, void **out_pdata);

/**
 * Gives this process's number and a file descriptor from which another process can map the elements. The
 * descriptor belongs to the array: duplicate it or send it. An array that is not in shared memory is copied,
 * and the copy lives until this thread's next such call.
 */
int MXNDArrayGetSharedMemHandle(NDArrayHandle handle, int *shared_pid, int *shared_id);

/**
 * As `MXNDArrayCreateFromSharedMemEx`, with unsigned dimensions.
 */
int MXNDArrayCreateFromSharedMem(int shared_pid, int shared_id, const uint32_t *shape, uint32_t ndim,
    int dtype, NDArrayHandle *out);

/**
 * Maps the shared memory behind the file descriptor `shared_id`, which the new array then owns and closes.
 */
int MXNDArrayCreateFromSharedMemEx(int shared_pid, int shared_id, const int *shape, int ndim, int dtype,
    NDArrayHandle *out);

/**
 * Saves arrays, with a name for each unless `keys` is null. If it fails, a file that was there is unchanged.
 */
int MXNDArraySave(const char *fname, uint32_t num_args, NDArrayHandle *args, const char **keys);

/**
 * Loads a file of any format version. There is a name for each array, or none at all. An array that was saved
 * on a GPU that this machine lacks goes to the CPU.
 */
int MXNDArrayLoad(const char *fname, uint32_t *out_size, NDArrayHandle **out_arr, uint32_t *out_name_size,
    const char ***out_names);

/**
 * As `MXNDArrayLoad`, from `size` bytes of memory.
 */
int MXNDArrayLoadFromBuffer(const void *ndarray_buffer, size_t size, uint32_t *out_size,
    NDArrayHandle **out_arr, uint32_t *out_name_size, const char ***out_names);

/**
 * Gives one array as it stands in a file.
 */
int MXNDArraySaveRawBytes(NDArrayHandle handle, size_t *out_size, const char **out_buf);

/**
 * Reads what `MXNDArraySaveRawBytes` gave.
 */
int MXNDArrayLoadFromRawBytes(const void *buf, size_t size, NDArrayHandle *out);

/**
 * As `MXNDArraySlice64`.
 */
int MXNDArraySlice(NDArrayHandle handle, uint32_t slice_begin, uint32_t slice_end, NDArrayHandle *out);

/**
 * Makes a view of a range of the first axis.
 */
int MXNDArraySlice64(NDArrayHandle handle, int64_t slice_begin, int64_t slice_end, NDArrayHandle *out);

/**
 * As `MXNDArrayAt64`.
 */
int MXNDArrayAt(NDArrayHandle handle, uint32_t idx, NDArrayHandle *out);

/**
 * Makes a view of one entry of the first axis, without that axis. An entry of a vector has shape (1,), or
 * rank 0 with numpy shapes.
 */
int MXNDArrayAt64(NDArrayHandle handle, int64_t idx, NDArrayHandle *out);

/**
 * As `MXNDArrayReshape64`, from left to right.
 */
int MXNDArrayReshape(NDArrayHandle handle, int ndim, int *dims, NDArrayHandle *out);

/**
 * Makes a view with another shape, of the same size or smaller. `dims` may hold the special values of the
 * `Reshape` operator, which `reverse` reads from right to left.
 */
int MXNDArrayReshape64(NDArrayHandle handle, int ndim, dim_t *dims, bool reverse, NDArrayHandle *out);

/**
 * Makes a view of the whole array that is not on the tape.
 */
int MXNDArrayDetach(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Makes a copy of a sparse array's values, or a view of all of a dense array.
 */
int MXNDArrayGetDataNDArray(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Lists every operator name, aliases included. The list is static.
 */
int MXListAllOpNames(uint32_t *out_size, const char ***out_array);

/**
 * Lists every operator once. The list is static.
 */
int MXSymbolListAtomicSymbolCreators(uint32_t *out_size, AtomicSymbolCreator **out_array);

/**
 * Gives an operator's own name, which is static.
 */
int MXSymbolGetAtomicSymbolName(AtomicSymbolCreator creator, const char **name);

/**
 * Describes an operator and its arguments. An argument whose type starts with `NDArray` or `Symbol` is an
 * input. `key_var_num_args` names the parameter that counts a list of inputs, or is empty. All of it is static.
 */
int MXSymbolGetAtomicSymbolInfo(AtomicSymbolCreator creator, const char **name, const char **description,
    uint32_t *num_args, const char ***arg_names, const char ***arg_type_infos,
    const char ***arg_descriptions, const char **key_var_num_args, const char **return_type DEFAULT(NULL));

/**
 * As `MXImperativeInvokeEx`, without the storage types.
 */
int MXImperativeInvoke(AtomicSymbolCreator creator, int num_inputs, NDArrayHandle *inputs, int *num_outputs,
    NDArrayHandle **outputs, int num_params, const char **param_keys, const char **param_vals);

/**
 * Runs an operator. If `*outputs` is null, it gets new arrays, which the caller must free. Otherwise the results
 * are written to the `*num_outputs` arrays there, which a failed call leaves as they were.
 */
int MXImperativeInvokeEx(AtomicSymbolCreator creator, int num_inputs, NDArrayHandle *inputs,
    int *num_outputs, NDArrayHandle **outputs, int num_params, const char **param_keys,
    const char **param_vals, const int **out_stypes);

/**
 * Lists the functions of the API that came before operators. There are none.
 */
int MXListFunctions(uint32_t *out_size, FunctionHandle **out_array);

/**
 * Makes a copy of a float32 symbol in which casts give each listed operator its type, and each of the
 * `model_param_names` has the `__dtype__` that its array must be cast to. `target_dtype` must be float16's code.
 *
 * Conditional operator `i` runs in float32 if its parameter `conditional_param_names[i]` is among
 * `conditional_param_vals` from `ind_ptr[i]` up to `ind_ptr[i + 1]`.
 */
int MXReducePrecisionSymbol(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle, uint32_t num_args,
    const int *arg_type_data, uint32_t num_ind_ptr, const int *ind_ptr, const int *target_dtype,
    int cast_optional_params, uint32_t num_target_dtype_op_names, uint32_t num_fp32_op_names,
    uint32_t num_widest_dtype_op_names, uint32_t num_conditional_fp32_op_names,
    uint32_t num_excluded_symbols, uint32_t num_model_params, const char **target_dtype_op_names,
    const char **fp32_op_names, const char **widest_dtype_op_names, const char **conditional_fp32_op_names,
    const char **excluded_symbols, const char **conditional_param_names, const char **conditional_param_vals,
    const char **model_param_names, const char **arg_names);

/**
 * Sets all the profiler's options; one that is left out gets its default. `profile_symbolic`, `profile_imperative`,
 * `profile_memory`, `profile_api` and `profile_all` choose the events. They go to `filename`, every `dump_period`
 * seconds if `continuous_dump` is set. `aggregate_stats` keeps totals.
 */
int MXSetProfilerConfig(int num_params, const char *const *keys, const char *const *vals);

/**
 * The same as `MXSetProfilerConfig`.
 */
int MXSetProcessProfilerConfig(int num_params, const char *const *keys, const char *const *vals,
    KVStoreHandle kvstore_handle);

/**
 * Starts the profiler if `state` is 1, and stops it if 0. While it runs, each operator waits for its GPU.
 */
int MXSetProfilerState(int state);

/**
 * As `MXSetProfilerState`. `profile_process` must be 0.
 */
int MXSetProcessProfilerState(int state, int profile_process, KVStoreHandle kv_store_handle);

/**
 * Adds the events so far to the trace file. If `finished`, it also stops the profiler and closes the file.
 */
int MXDumpProfile(int finished);

/**
 * As `MXDumpProfile`. `profile_process` must be 0.
 */
int MXDumpProcessProfile(int finished, int profile_process, KVStoreHandle kv_store_handle);

/**
 * Pauses or resumes a running profiler.
 */
int MXProfilePause(int paused);

/**
 * As `MXProfilePause`. `profile_process` must be 0.
 */
int MXProcessProfilePause(int paused, int profile_process, KVStoreHandle kv_store_handle);

/**
 * As `MXAggregateProfileStatsPrintEx`, as a table with the greatest total first.
 */
int MXAggregateProfileStatsPrint(const char **out_str, int reset);

/**
 * Gives the totals, which are empty unless `aggregate_stats` is set. `format` is 0 for a table and 1 for JSON.
 * `sort_by` is 0 for the total, 1 the mean, 2 the least, 3 the greatest and 4 the count.
 */
int MXAggregateProfileStatsPrintEx(const char **out_str, int reset, int format, int sort_by, int ascending);

/**
 * Makes a domain, which is the category of the tasks, frames, counters and markers within it.
 */
int MXProfileCreateDomain(const char *domain, ProfileHandle *out);

/**
 * Makes a duration that can be started and stopped any number of times, on any thread.
 */
int MXProfileCreateTask(ProfileHandle domain, const char *task_name, ProfileHandle *out);

/**
 * The same as `MXProfileCreateTask`.
 */
int MXProfileCreateFrame(ProfileHandle domain, const char *frame_name, ProfileHandle *out);

/**
 * As `MXProfileCreateTask`, in the category `event`.
 */
int MXProfileCreateEvent(const char *event_name, ProfileHandle *out);

/**
 * Makes a counter that starts at 0.
 */
int MXProfileCreateCounter(ProfileHandle domain, const char *counter_name, ProfileHandle *out);

/**
 * Frees any of the profiler's objects.
 */
int MXProfileDestroyHandle(ProfileHandle frame_handle);

/**
 * Starts a task, a frame or an event.
 */
int MXProfileDurationStart(ProfileHandle duration_handle);

/**
 * Stops it, and records it if the profiler is running.
 */
int MXProfileDurationStop(ProfileHandle duration_handle);

/**
 * Sets a counter.
 */
int MXProfileSetCounter(ProfileHandle counter_handle, uint64_t value);

/**
 * Adds to a counter.
 */
int MXProfileAdjustCounter(ProfileHandle counter_handle, int64_t value);

/**
 * Marks an instant. `scope` is `global`, `process`, `thread`, `task` or `marker`; null means `process`.
 */
int MXProfileSetMarker(ProfileHandle domain, const char *instant_marker_name, const char *scope);

/**
 * Makes a copy of a float32 symbol whose convolutions and dense layers run in 8 bits. A dense layer whose weight and
 * bias are among `offline_params` takes them as int8, in new variables `NAME_quantize`, `NAME_quantize_min` and
 * `NAME_quantize_max`. `out_calib_names` gets the values of the original whose ranges
 * `MXSetCalibTableToQuantizedSymbol` wants. The result is the same for every device and for both modes.
 */
int MXQuantizeSymbol(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle, const int *dev_type,
    uint32_t num_excluded_sym_names, const char **excluded_sym_names, uint32_t num_excluded_op_names,
    const char **excluded_op_names, uint32_t num_offline, const char **offline_params,
    const char *quantized_dtype, bool calib_quantize, const char *quantize_mode,
    const char *quantize_granularity, uint32_t *out_num_calib_names, const char ***out_calib_names);

/**
 * Makes a copy of a symbol from `MXQuantizeSymbol` in which the named values have fixed ranges.
 */
int MXSetCalibTableToQuantizedSymbol(SymbolHandle qsym_handle, uint32_t num_layers, const char **layer_names,
    const float *low_quantiles, const float *high_quantiles, SymbolHandle *ret_sym_handle);

/**
 * Seeds every device. Each device number then draws values of its own, which are the same in every run.
 */
int MXRandomSeed(int seed);

/**
 * Seeds one device. Devices that are given the same seed draw the same values.
 */
int MXRandomSeedContext(int seed, int dev_type, int dev_id);

/**
 * Creates a file of records, or empties the one that is there.
 */
int MXRecordIOWriterCreate(const char *uri, RecordIOHandle *out);

/**
 * Closes the file. Every record has been written already.
 */
int MXRecordIOWriterFree(RecordIOHandle handle);

/**
 * Appends a record of under 512 MiB. If that fails, a regular file still ends after the record before.
 */
int MXRecordIOWriterWriteRecord(RecordIOHandle handle, const char *buf, size_t size);

/**
 * Gives the position of the next record, for an index.
 */
int MXRecordIOWriterTell(RecordIOHandle handle, size_t *pos);

/**
 * Opens a file of records.
 */
int MXRecordIOReaderCreate(const char *uri, RecordIOHandle *out);

/**
 * Closes the file.
 */
int MXRecordIOReaderFree(RecordIOHandle handle);

/**
 * Gives the next record, which stays until the reader's next one, or null at the end of the file. If that
 * fails, the position in a regular file is unchanged. A NUL follows the record, and `size` doesn't count it.
 */
int MXRecordIOReaderReadRecord(RecordIOHandle handle, const char **buf, size_t *size);

/**
 * Goes to a position that a writer or a reader told.
 */
int MXRecordIOReaderSeek(RecordIOHandle handle, size_t pos);

/**
 * Gives the position of the next record.
 */
int MXRecordIOReaderTell(RecordIOHandle handle, size_t *pos);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcCreate(char *name, uint32_t num_input, uint32_t num_output, char **input_names, char **output_names,
    NDArrayHandle *inputs, NDArrayHandle *outputs, char *kernel, RtcHandle *out);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcPush(RtcHandle handle, uint32_t num_input, uint32_t num_output, NDArrayHandle *inputs,
    NDArrayHandle *outputs, uint32_t grid_dim_x, uint32_t grid_dim_y, uint32_t grid_dim_z,
    uint32_t block_dim_x, uint32_t block_dim_y, uint32_t block_dim_z);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcFree(RtcHandle handle);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcCudaModuleCreate(const char *source, int num_options, const char **options, int num_exports,
    const char **exports, CudaModuleHandle *out);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcCudaModuleFree(CudaModuleHandle handle);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcCudaKernelCreate(CudaModuleHandle handle, const char *name, int num_args, int *is_ndarray,
    int *is_const, int *arg_types, CudaKernelHandle *out);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcCudaKernelFree(CudaKernelHandle handle);

/**
 * Always fails: run-time compilation of CUDA code is not supported.
 */
int MXRtcCudaKernelCall(CudaKernelHandle handle, int dev_id, void **args, uint32_t grid_dim_x,
    uint32_t grid_dim_y, uint32_t grid_dim_z, uint32_t block_dim_x, uint32_t block_dim_y,
    uint32_t block_dim_z, uint32_t shared_mem);

/**
 * Always fails: there are no legacy functions; use MXImperativeInvoke.
 */
int MXGetFunction(const char *name, FunctionHandle *out);

/**
 * Always fails: there are no legacy functions; use MXImperativeInvoke.
 */
int MXFuncGetInfo(FunctionHandle fun, const char **name, const char **description, uint32_t *num_args,
    const char ***arg_names, const char ***arg_type_infos, const char ***arg_descriptions,
    const char **return_type DEFAULT(NULL));

/**
 * Always fails: there are no legacy functions; use MXImperativeInvoke.
 */
int MXFuncDescribe(FunctionHandle fun, uint32_t *num_use_vars, uint32_t *num_scalars,
    uint32_t *num_mutate_vars, int *type_mask);

/**
 * Always fails: there are no legacy functions; use MXImperativeInvoke.
 */
int MXFuncInvoke(FunctionHandle fun, NDArrayHandle *use_vars, float *scalar_args, NDArrayHandle *mutate_vars);

/**
 * Always fails: there are no legacy functions; use MXImperativeInvoke.
 */
int MXFuncInvokeEx(FunctionHandle fun, NDArrayHandle *use_vars, float *scalar_args,
    NDArrayHandle *mutate_vars, int num_params, char **param_keys, char **param_vals);

/**
 * Always fails: it is not implemented in MXNet 1.9.1 either; use an executor or autograd.
 */
int MXSymbolGrad(SymbolHandle sym, uint32_t num_wrt, const char **wrt, SymbolHandle *out);

/**
 * Always fails: operator libraries are not supported; register the operators with MXCustomOpRegister.
 */
int MXLoadLib(const char *path, unsigned int verbose);

/**
 * As `MXNDArrayCreateSparseEx64`, with 32-bit dimensions.
 */
int MXNDArrayCreateSparseEx(int storage_type, const uint32_t *shape, uint32_t ndim, int dev_type, int dev_id,
    int delay_alloc, int dtype, uint32_t num_aux, int *aux_type, uint32_t *aux_ndims,
    const uint32_t *aux_shape, NDArrayHandle *out);

/**
 * Makes a sparse array of zeros. Storage type 1, `row_sparse`, has one index array: its rows. Type 2, `csr`, has
 * two: where each row starts, and the columns. Their type must be int64. `MXNDArraySyncCopyFromNDArray` fills
 * them and the values, and decides their shapes.
 */
int MXNDArrayCreateSparseEx64(int storage_type, const int64_t *shape, int ndim, int dev_type, int dev_id,
    int delay_alloc, int dtype, uint32_t num_aux, int *aux_type, int *aux_ndims, const int64_t *aux_shape,
    NDArrayHandle *out);

/**
 * Gives the type of a sparse array's `i`th index array.
 */
int MXNDArrayGetAuxType(NDArrayHandle handle, uint32_t i, int *out_type);

/**
 * Makes a copy of a sparse array's `i`th index array.
 */
int MXNDArrayGetAuxNDArray(NDArrayHandle handle, uint32_t i, NDArrayHandle *out);

/**
 * Makes a symbol of one operator, which `MXSymbolCompose` then gives its inputs.
 */
int MXSymbolCreateAtomicSymbol(AtomicSymbolCreator creator, uint32_t num_param, const char **keys,
    const char **vals, SymbolHandle *out);

/**
 * Makes a symbol that stands for an input.
 */
int MXSymbolCreateVariable(const char *name, SymbolHandle *out);

/**
 * Makes a symbol with the outputs of all the given ones.
 */
int MXSymbolCreateGroup(uint32_t num_symbols, SymbolHandle *symbols, SymbolHandle *out);

/**
 * Gives an atomic symbol its inputs, by position if `keys` is null; a variable is made for each that is missing.
 * In any other symbol it replaces variables. Unless `name` is null, it names the symbol too.
 */
int MXSymbolCompose(SymbolHandle sym, const char *name, uint32_t num_args, const char **keys,
    SymbolHandle *args);

/**
 * Loads a JSON file that any MXNet from 0.7 to 1.9 wrote.
 */
int MXSymbolCreateFromFile(const char *fname, SymbolHandle *out);

/**
 * As `MXSymbolCreateFromFile`, from the file's text.
 */
int MXSymbolCreateFromJSON(const char *json, SymbolHandle *out);

/**
 * Saves the symbol as JSON. If it fails, a file that was there is unchanged.
 */
int MXSymbolSaveToFile(SymbolHandle symbol, const char *fname);

/**
 * Gives the symbol as JSON.
 */
int MXSymbolSaveToJSON(SymbolHandle symbol, const char **out_json);

/**
 * Frees the handle. The nodes live on while another symbol uses them.
 */
int MXSymbolFree(SymbolHandle symbol);

/**
 * Makes a copy that shares no node with the symbol.
 */
int MXSymbolCopy(SymbolHandle symbol, SymbolHandle *out);

/**
 * Makes another handle for the same nodes.
 */
int MXShallowCopySymbol(SymbolHandle src, SymbolHandle *out);

/**
 * Makes a copy without its `amp_cast` and `amp_multicast` nodes.
 */
int MXSymbolRemoveAmpCast(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle);

/**
 * Makes an atomic symbol with the operator and the parameters of the symbol's node.
 */
int MXGenAtomicSymbolFromSymbol(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle);

/**
 * Gives a listing of the nodes, for people.
 */
int MXSymbolPrint(SymbolHandle symbol, const char **out_str);

/**
 * Gives the name of the symbol's node. `success` is 0 for a group.
 */
int MXSymbolGetName(SymbolHandle symbol, const char **out, int *success);

/**
 * Gives an attribute of the symbol's node. If there is none, `success` is 0 and `out` is null.
 */
int MXSymbolGetAttr(SymbolHandle symbol, const char *key, const char **out, int *success);

/**
 * Sets an attribute of the symbol's node, which every symbol that shares the node then sees.
 */
int MXSymbolSetAttr(SymbolHandle symbol, const char *key, const char *value);

/**
 * Gives `out_size` pairs of a key and a value, for all nodes. A key has the form `node$key`.
 */
int MXSymbolListAttr(SymbolHandle symbol, uint32_t *out_size, const char ***out);

/**
 * Gives `out_size` pairs of a key and a value, for the symbol's own node.
 */
int MXSymbolListAttrShallow(SymbolHandle symbol, uint32_t *out_size, const char ***out);

/**
 * Lists the names of the variables that are not auxiliary states.
 */
int MXSymbolListArguments(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Lists the names of the variables that operators change, such as running statistics.
 */
int MXSymbolListAuxiliaryStates(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Lists the names of the outputs.
 */
int MXSymbolListOutputs(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Gives the number of outputs.
 */
int MXSymbolGetNumOutputs(SymbolHandle symbol, uint32_t *output_count);

/**
 * Makes a symbol of one output.
 */
int MXSymbolGetOutput(SymbolHandle symbol, uint32_t index, SymbolHandle *out);

/**
 * Makes a symbol of the outputs of all nodes.
 */
int MXSymbolGetInternals(SymbolHandle symbol, SymbolHandle *out);

/**
 * Makes a symbol of the inputs of the symbol's own nodes.
 */
int MXSymbolGetChildren(SymbolHandle symbol, SymbolHandle *out);

/**
 * Makes a symbol of each variable. The caller must free them.
 */
int MXSymbolGetInputSymbols(SymbolHandle sym, SymbolHandle **inputs, int *input_size);

/**
 * Makes the symbol a subgraph for a control-flow operator: each value that it takes from a node with another
 * `__subgraph_name__` attribute becomes a variable. Gives a new symbol for each such value.
 */
int MXSymbolCutSubgraph(SymbolHandle sym, SymbolHandle **inputs, int *input_size);

/**
 * Infers what it can of the shapes of the arguments, the outputs and the auxiliary states. Given shape `i` is
 * `arg_shape_data[arg_ind_ptr[i]]` up to `arg_ind_ptr[i + 1]`, and belongs to `keys[i]`, or to argument `i` if
 * `keys` is null. An unknown rank or dimension is 0, or -1 with numpy shapes. `complete` says that none is left.
 * The dimensions of each list lie in one buffer, shape after shape.
 */
int MXSymbolInferShapeEx64(SymbolHandle sym, uint32_t num_args, const char **keys,
    const int64_t *arg_ind_ptr, const int64_t *arg_shape_data, size_t *in_size, const int **in_ndim,
    const int64_t ***in_data, size_t *out_size, const int **out_ndim, const int64_t ***out_data,
    size_t *aux_size, const int **aux_ndim, const int64_t ***aux_data, int *complete);

/**
 * As `MXSymbolInferShapeEx64`, but `complete` is always 1.
 */
int MXSymbolInferShapePartialEx64(SymbolHandle sym, uint32_t num_args, const char **keys,
    const int64_t *arg_ind_ptr, const int64_t *arg_shape_data, size_t *in_size, const int **in_ndim,
    const int64_t ***in_data, size_t *out_size, const int **out_ndim, const int64_t ***out_data,
    size_t *aux_size, const int **aux_ndim, const int64_t ***aux_data, int *complete);

/**
 * As `MXSymbolInferShapeEx64`, with 32-bit dimensions.
 */
int MXSymbolInferShapeEx(SymbolHandle sym, uint32_t num_args, const char **keys, const uint32_t *arg_ind_ptr,
    const int *arg_shape_data, uint32_t *in_size, const int **in_ndim, const int ***in_data,
    uint32_t *out_size, const int **out_ndim, const int ***out_data, uint32_t *aux_size,
    const int **aux_ndim, const int ***aux_data, int *complete);

/**
 * As `MXSymbolInferShapeEx`, but `complete` is always 1.
 */
int MXSymbolInferShapePartialEx(SymbolHandle sym, uint32_t num_args, const char **keys,
    const uint32_t *arg_ind_ptr, const int *arg_shape_data, uint32_t *in_size, const int **in_ndim,
    const int ***in_data, uint32_t *out_size, const int **out_ndim, const int ***out_data,
    uint32_t *aux_size, const int **aux_ndim, const int ***aux_data, int *complete);

/**
 * As `MXSymbolInferShapeEx64`, with unsigned 32-bit dimensions.
 */
int MXSymbolInferShape(SymbolHandle sym, uint32_t num_args, const char **keys, const uint32_t *arg_ind_ptr,
    const uint32_t *arg_shape_data, uint32_t *in_size, const uint32_t **in_ndim, const uint32_t ***in_data,
    uint32_t *out_size, const uint32_t **out_ndim, const uint32_t ***out_data, uint32_t *aux_size,
    const uint32_t **aux_ndim, const uint32_t ***aux_data, int *complete);

/**
 * As `MXSymbolInferShape`, but `complete` is always 1.
 */
int MXSymbolInferShapePartial(SymbolHandle sym, uint32_t num_args, const char **keys,
    const uint32_t *arg_ind_ptr, const uint32_t *arg_shape_data, uint32_t *in_size, const uint32_t **in_ndim,
    const uint32_t ***in_data, uint32_t *out_size, const uint32_t **out_ndim, const uint32_t ***out_data,
    uint32_t *aux_size, const uint32_t **aux_ndim, const uint32_t ***aux_data, int *complete);

/**
 * Infers what it can of the element types, as `MXSymbolInferShapeEx64` does of shapes. An unknown type is -1.
 */
int MXSymbolInferType(SymbolHandle sym, uint32_t num_args, const char **keys, const int *arg_type_data,
    uint32_t *in_size, const int **in_data, uint32_t *out_size, const int **out_data, uint32_t *aux_size,
    const int **aux_data, int *complete);

/**
 * As `MXSymbolInferType`, but `complete` is always 1.
 */
int MXSymbolInferTypePartial(SymbolHandle sym, uint32_t num_args, const char **keys,
    const int *arg_type_data, uint32_t *in_size, const int **in_data, uint32_t *out_size,
    const int **out_data, uint32_t *aux_size, const int **aux_data, int *complete);

#ifdef __cplusplus
}
#endif

#endif
