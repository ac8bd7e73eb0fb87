/* Inference with a saved model.
 *
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.
 *
 * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0
 */
#ifndef MXKEEL_MXNET_C_PREDICT_API_H_
#define MXKEEL_MXNET_C_PREDICT_API_H_

#include "../mxnet/c_api_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The message of the calling thread's last failure, as `Type: text`. It stays until that thread's next failure.
 */
const char *MXGetLastError(void);

/**
 * Loads a model from the text of its symbol and the bytes of its .params file. Input `i` is named `input_keys[i]`,
 * and its shape is `shape_data[shape_indptr[i]]` up to `shape_indptr[i + 1]`. Device types: 1 cpu, 2 gpu.
 * A name that the symbol lacks is passed over.
 * If `param_bytes` is null, all weights are zeros. Otherwise a forward pass needs each to be in the file, or set.
 */
int MXPredCreate(const char *symbol_json_str, const void *param_bytes, int param_size, int dev_type,
    int dev_id, uint32_t num_inputs, const char **input_keys, const uint32_t *shape_indptr,
    const uint32_t *shape_data, PredictorHandle *out);

/**
 * As `MXPredCreate`, with the element types of some inputs.
 */
int MXPredCreateEx(const char *symbol_json_str, const void *param_bytes, int param_size, int dev_type,
    int dev_id, uint32_t num_inputs, const char **input_keys, const uint32_t *shape_indptr,
    const uint32_t *shape_data, uint32_t num_dtypes, const char **dtype_names, const int *dtypes,
    PredictorHandle *out);

/**
 * As `MXPredCreate`, with the outputs of the named nodes in place of the model's own.
 */
int MXPredCreatePartialOut(const char *symbol_json_str, const void *param_bytes, int param_size,
    int dev_type, int dev_id, uint32_t num_inputs, const char **input_keys, const uint32_t *shape_indptr,
    const uint32_t *shape_data, uint32_t num_outputs, const char **output_keys, PredictorHandle *out);

/**
 * As `MXPredCreate`, but fills `out` with `num_threads` predictors that share their weights, one for each thread.
 * Each has its own inputs, but uses what another last set for an input that it has never set itself.
 */
int MXPredCreateMultiThread(const char *symbol_json_str, const void *param_bytes, int param_size,
    int dev_type, int dev_id, uint32_t num_inputs, const char **input_keys, const uint32_t *shape_indptr,
    const uint32_t *shape_data, int num_threads, PredictorHandle *out);

/**
 * Makes a predictor with the same weights for other input shapes. The old one stays valid. The inputs that are named
 * are the new one's own, and keep their values unless they grow. The two share any other whose shape stays the same.
 * A large output that has been read may give its memory to the other's passes. With no names, they share only the
 * weights.
 */
int MXPredReshape(uint32_t num_inputs, const char **input_keys, const uint32_t *shape_indptr,
    const uint32_t *shape_data, PredictorHandle handle, PredictorHandle *out);

/**
 * Gives an output's shape, which stays valid as long as the predictor. If it depends on values, ask after each
 * forward pass; it is then valid until the next.
 */
int MXPredGetOutputShape(PredictorHandle handle, uint32_t index, uint32_t **shape_data, uint32_t *shape_ndim);

/**
 * Gives the code of an output's element type.
 */
int MXPredGetOutputType(PredictorHandle handle, uint32_t out_index, int *out_dtype);

/**
 * Copies `size` elements, which must be all, to an input. They have the input's own type, whatever `data`'s is.
 */
int MXPredSetInput(PredictorHandle handle, const char *key, const float *data, uint32_t size);

/**
 * Computes the outputs. After a failure, the next call works.
 */
int MXPredForward(PredictorHandle handle);

/**
 * Runs one operator, and gives the number that remain. Call it with `step` 0, 1, 2 and so on until that is 0.
 */
int MXPredPartialForward(PredictorHandle handle, int step, int *step_left);

/**
 * Copies `size` elements, which must be all, from an output. They have the output's own type, whatever `data`'s is.
 */
int MXPredGetOutput(PredictorHandle handle, uint32_t index, float *data, uint32_t size);

/**
 * Shows `callback` each operator's outputs, and with `monitor_all` its inputs too. Null removes the callback.
 */
int MXPredSetMonitorCallback(PredictorHandle handle, PredMonitorCallback callback, void *callback_handle,
    bool monitor_all);

/**
 * Frees the predictor. Its weights live on while another shares them.
 */
int MXPredFree(PredictorHandle handle);

/**
 * Reads the bytes of a .params file, such as a mean image.
 */
int MXNDListCreate(const char *nd_file_bytes, int nd_file_size, NDListHandle *out, uint32_t *out_length);

/**
 * Gives one array's name, elements and shape, which stay valid as long as the list.
 */
int MXNDListGet(NDListHandle handle, uint32_t index, const char **out_key, const float **out_data,
    const uint32_t **out_shape, uint32_t *out_ndim);

/**
 * Frees the list.
 */
int MXNDListFree(NDListHandle handle);

#ifdef __cplusplus
}
#endif

#endif
