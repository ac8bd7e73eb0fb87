/* Errors, handles and faults, as a C caller meets them. */
#include <pthread.h>

#include "check.h"

static const float VALUES[] = {1, 2, 3, 4};

static void handles_are_checked(void) {
  NDArrayHandle array = matrix(2, 2, VALUES);
  SymbolHandle symbol;
  int dtype;
  OK(MXSymbolCreateVariable("x", &symbol));
  FAILS(MXNDArrayGetDType(NULL, &dtype), MXKeelInvalidHandle, "null");
  FAILS(MXNDArrayGetDType(&dtype, &dtype), MXKeelInvalidHandle, "did not give out");
  FAILS(MXNDArrayGetDType(symbol, &dtype), MXKeelInvalidHandle, "that of a symbol");
  FAILS(MXNDArrayFree(symbol), MXKeelInvalidHandle, "that of a symbol");
  FAILS(MXNDArrayGetDType(array, NULL), MXKeelInvalidArgument, "out_dtype is null");
  OK(MXNDArrayFree(array));
  NDArrayHandle successor = matrix(2, 2, VALUES);
  FAILS(MXNDArrayFree(array), MXKeelInvalidHandle, "freed");
  OK(MXNDArrayGetDType(successor, &dtype));
  OK(MXNDArrayFree(successor));
  OK(MXNDArrayFree(NULL));
  OK(NNSymbolFree(symbol));
}

static void an_empty_array_needs_no_pointer(void) {
  NDArrayHandle empty = matrix(0, 3, NULL), full = matrix(2, 2, VALUES);
  OK(MXNDArraySyncCopyFromCPU(empty, NULL, 0));
  OK(MXNDArraySyncCopyToCPU(empty, NULL, 0));
  FAILS(MXNDArraySyncCopyToCPU(full, NULL, 4), MXKeelInvalidArgument, "data is null");
  FAILS(MXNDArraySyncCopyFromCPU(full, VALUES, 16), MXKeelInvalidArgument, "has 4 elements");
  OK(MXNDArrayFree(empty));
  OK(MXNDArrayFree(full));
}

static void running_out_of_memory_changes_nothing(void) {
  OK(MXKeelSetMemoryLimit(1, 0, "16MiB"));
  NDArrayHandle small = matrix(2, 2, VALUES), result = NULL;
  FAILS(invoke("tile", 1, &small, "reps", "(100000,100000)", &result), MXKeelOutOfMemory, "Limit 16.0 MiB");
  CHECK(strncmp(MXGetLastError(), "OutOfMemoryError: out of memory on cpu(0)", 41) == 0);
  OK(invoke("sum", 1, &small, NULL, NULL, &result));
  float total;
  OK(MXNDArraySyncCopyToCPU(result, &total, 1));
  CHECK(total == 10);
  FAILS(MXKeelSetMemoryLimit(1, 0, "plenty"), MXKeelInvalidArgument, "plenty");
  OK(MXKeelSetMemoryLimit(1, 0, ""));
  OK(MXNDArrayFree(small));
  OK(MXNDArrayFree(result));
}

static void a_panic_is_an_error(void) {
  int version;
  OK(MXKeelInjectFault("entry_panic", 1, false, NULL));
  FAILS(MXGetVersion(&version), MXKeelInternalError, "injected");
  OK(MXGetVersion(&version));
  CHECK(version == 10901);
}

static void refusals_name_themselves(void) {
  FAILS(MXLoadLib("plugin.so", 0), MXKeelNotImplemented, "NotImplementedError: MXLoadLib");
  const uint32_t shape[] = {1};
  NDArrayHandle array;
  FAILS(MXNDArrayCreate(shape, 1, 2, 99, 0, &array), MXKeelDeviceUnavailable, "gpu(99)");
}

static pthread_key_t key;

/* Runs while its thread ends, after the library's own thread-local values may have gone. */
static void at_thread_exit(void *array) {
  uint32_t rank;
  const uint32_t *shape;
  OK(MXNDArrayGetShape(array, &rank, &shape));
  CHECK(rank == 2 && shape[1] == 2);
  OK(MXNDArrayFree(array));
  CHECK(MXNDArrayFree(array) == -1 && MXKeelGetLastErrorKind() == MXKeelInvalidHandle && *MXGetLastError());
}

static void *fail_on_another_thread(void *array) {
  CHECK(MXKeelGetLastErrorKind() == MXKeelNoError && !*MXGetLastError());
  FAILS(MXGetVersion(NULL), MXKeelInvalidArgument, "out is null");
  pthread_setspecific(key, array);
  return NULL;
}

static void errors_belong_to_their_thread(void) {
  FAILS(MXSymbolFree(&key), MXKeelInvalidHandle, "symbol");
  pthread_t thread;
  OK(pthread_key_create(&key, at_thread_exit));
  OK(pthread_create(&thread, NULL, fail_on_another_thread, matrix(2, 2, VALUES)));
  OK(pthread_join(thread, NULL));
  CHECK(MXKeelGetLastErrorKind() == MXKeelInvalidHandle && strstr(MXGetLastError(), "symbol"));
}

int main(void) {
  handles_are_checked();
  an_empty_array_needs_no_pointer();
  running_out_of_memory_changes_nothing();
  a_panic_is_an_error();
  refusals_name_themselves();
  errors_belong_to_their_thread();
  OK(MXNotifyShutdown());
  return finish();
}
