/* What only a C program can measure, on the library at the given path.
 *
 *     from_c LIBRARY                  the seconds that a small addition takes
 *     from_c LIBRARY SYMBOL PARAMS    the seconds from dlopen to a first prediction, and the peak resident bytes
 */
#include <dlfcn.h>
#include <mxnet/c_api.h>
#include <mxnet/c_predict_api.h>
#include <nnvm/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *library;

#define FIND(function) __typeof__(&function) function##_ = (__typeof__(&function))dlsym(library, #function)
#define CHECK(call)                           \
  if ((call) != 0) {                          \
    fprintf(stderr, "%s failed\n", #call);    \
    exit(1);                                  \
  }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void small_addition(void) {
  FIND(NNGetOpHandle);
  FIND(MXNDArrayCreate);
  FIND(MXNDArraySyncCopyFromCPU);
  FIND(MXImperativeInvoke);
  FIND(MXNDArrayWaitToRead);
  FIND(MXNDArrayFree);
  OpHandle add;
  NDArrayHandle inputs[2];
  CHECK(NNGetOpHandle_("elemwise_add", &add));
  for (int input = 0; input < 2; input++) {
    CHECK(MXNDArrayCreate_((const uint32_t[]){4}, 1, 1, 0, 0, inputs + input));
    CHECK(MXNDArraySyncCopyFromCPU_(inputs[input], (const float[]){1, 2, 3, 4}, 4));
  }
  double best = 1;
  for (double deadline = now() + 0.5, start; (start = now()) < deadline;) {
    for (int call = 0; call < 1000; call++) {
      int count = 0;
      NDArrayHandle *sum = NULL;
      CHECK(MXImperativeInvoke_(add, 2, inputs, &count, &sum, 0, NULL, NULL));
      CHECK(MXNDArrayWaitToRead_(*sum));
      CHECK(MXNDArrayFree_(*sum));
    }
    double each = (now() - start) / 1000;
    best = each < best ? each : best;
  }
  printf("%g\n", best);
}

static char *read_file(const char *path, int *size) {
  FILE *file = fopen(path, "rb");
  CHECK(!file || fseek(file, 0, SEEK_END));
  *size = (int)ftell(file);
  rewind(file);
  char *bytes = calloc((size_t)*size + 1, 1);
  CHECK(fread(bytes, 1, (size_t)*size, file) != (size_t)*size);
  fclose(file);
  return bytes;
}

/* getrusage would count the memory of the process that started this one. */
static long peak_resident_bytes(void) {
  char line[256];
  long kibibytes = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &kibibytes) != 1) continue;
  return kibibytes << 10;
}

static void first_prediction(double start, const char *symbol, const char *params) {
  FIND(MXPredCreate);
  FIND(MXPredSetInput);
  FIND(MXPredForward);
  FIND(MXPredGetOutput);
  static float image[3 * 224 * 224], scores[1000];
  const uint32_t starts[] = {0, 4}, shape[] = {1, 3, 224, 224};
  int size;
  char *json = read_file(symbol, &size), *weights = read_file(params, &size);
  PredictorHandle predictor;
  CHECK(MXPredCreate_(json, weights, size, 1, 0, 1, (const char *[]){"data"}, starts, shape, &predictor));
  free(weights);
  for (int pass = 0; pass < 5; pass++) {
    CHECK(MXPredSetInput_(predictor, "data", image, 3 * 224 * 224));
    CHECK(MXPredForward_(predictor));
    CHECK(MXPredGetOutput_(predictor, 0, scores, 1000));
    if (pass == 0) printf("%g ", now() - start);
  }
  printf("%ld\n", peak_resident_bytes());
}

int main(int argc, char **argv) {
  double start = now();
  CHECK(argc < 2 || !(library = dlopen(argv[1], RTLD_NOW)));
  argc == 4 ? first_prediction(start, argv[2], argv[3]) : small_addition();
  return 0;
}
