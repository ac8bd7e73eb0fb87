/* What the C tests share. Each program ends with status 0 only if all its checks held. */
#ifndef CHECK_H_
#define CHECK_H_

#include <mxkeel.h>
#include <mxnet/c_api.h>
#include <nnvm/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                \
  do {                                                                                                  \
    if (!(condition)) {                                                                                 \
      fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, MXGetLastError()); \
      exit(1);                                                                                          \
    }                                                                                                   \
  } while (0)

#define OK(call) CHECK((call) == 0)
#define FAILS(call, kind, words) \
  CHECK((call) == -1 && MXKeelGetLastErrorKind() == (kind) && strstr(MXGetLastError(), words))

static inline uint64_t statistic(const char *name) {
  uint64_t value;
  OK(MXKeelGetStatistic(1, 0, name, &value));
  return value;
}

static inline int finish(void) {
  CHECK(statistic("live_handles") == 0);
  CHECK(statistic("live_bytes") == 0);
  return 0;
}

/* A matrix, with arbitrary elements if `values` is null. */
static inline NDArrayHandle matrix(uint32_t rows, uint32_t columns, const float *values) {
  const uint32_t shape[] = {rows, columns};
  NDArrayHandle array;
  OK(MXNDArrayCreate(shape, 2, 1, 0, 0, &array));
  if (values) OK(MXNDArraySyncCopyFromCPU(array, values, (size_t)rows * columns));
  return array;
}

/* Runs an operator with at most one parameter. Its result goes to `*result`, in place unless that is null. */
static inline int invoke(const char *name, int count, NDArrayHandle *inputs, const char *key, const char *value,
                         NDArrayHandle *result) {
  OpHandle op;
  OK(NNGetOpHandle(name, &op));
  int outputs = *result != NULL;
  NDArrayHandle *results = *result ? result : NULL;
  int status = MXImperativeInvoke(op, count, inputs, &outputs, &results, key != NULL, &key, &value);
  if (status == 0) *result = results[0];
  return status;
}

#endif
