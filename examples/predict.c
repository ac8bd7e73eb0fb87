/* Runs a saved model on one input.
 *
 *     predict MODEL-symbol.json MODEL.params OUTPUTS NAME=1,3,224,224... < input > output
 *
 * The input is the float32 elements of each named array in turn, and the output those of the first OUTPUTS
 * results.
 * It runs on gpu(0) if PREDICT_ON_GPU is set, and names the library that it loaded on standard error.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mxnet/c_predict_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INPUTS = 8, MOST_AXES = 8 };

static void require(int condition, const char *problem) {
  if (!condition) {
    fprintf(stderr, "predict: %s\n", problem);
    exit(1);
  }
}

static void check(int status) {
  if (status != 0) require(0, MXGetLastError());
}

/* The file's bytes, followed by a zero. */
static char *read_file(const char *path, int *size) {
  FILE *file = fopen(path, "rb");
  require(file && fseek(file, 0, SEEK_END) == 0, "a model file can't be read");
  *size = (int)ftell(file);
  rewind(file);
  char *bytes = calloc((size_t)*size + 1, 1);
  require(bytes && fread(bytes, 1, (size_t)*size, file) == (size_t)*size, "a model file can't be read");
  fclose(file);
  return bytes;
}

static uint32_t product(const uint32_t *dims, uint32_t rank) {
  uint32_t size = 1;
  while (rank > 0) size *= dims[--rank];
  return size;
}

int main(int argc, char **argv) {
  require(argc > 4 && argc <= 4 + MOST_INPUTS, "usage: predict SYMBOL PARAMS OUTPUTS NAME=DIMS... < input > output");
  Dl_info library;
  require(dladdr(dlsym(RTLD_DEFAULT, "MXPredCreate"), &library), "the library can't be found");
  fprintf(stderr, "library: %s\n", library.dli_fname);

  uint32_t count = (uint32_t)argc - 4, starts[MOST_INPUTS + 1] = {0}, dims[MOST_INPUTS * MOST_AXES];
  const char *names[MOST_INPUTS];
  for (uint32_t input = 0, end = 0; input < count; starts[++input] = end) {
    names[input] = strtok(argv[4 + input], "=");
    for (char *dim; (dim = strtok(NULL, ",")) && end < starts[input] + MOST_AXES;) dims[end++] = (uint32_t)atol(dim);
  }

  int json_size, weights_size, device = getenv("PREDICT_ON_GPU") ? 2 : 1;
  char *json = read_file(argv[1], &json_size), *weights = read_file(argv[2], &weights_size);
  PredictorHandle predictor;
  check(MXPredCreate(json, weights, weights_size, device, 0, count, names, starts, dims, &predictor));
  free(json);
  free(weights);

  for (uint32_t input = 0; input < count; input++) {
    uint32_t size = product(dims + starts[input], starts[input + 1] - starts[input]);
    float *values = malloc(size * sizeof *values);
    require(values && fread(values, sizeof *values, size, stdin) == size, "the input is too short");
    check(MXPredSetInput(predictor, names[input], values, size));
    free(values);
  }
  check(MXPredForward(predictor));

  for (uint32_t output = 0; output < (uint32_t)atol(argv[3]); output++) {
    uint32_t *shape, rank;
    check(MXPredGetOutputShape(predictor, output, &shape, &rank));
    uint32_t size = product(shape, rank);
    float *values = malloc(size * sizeof *values);
    require(values != NULL, "out of memory");
    check(MXPredGetOutput(predictor, output, values, size));
    require(fwrite(values, sizeof *values, size, stdout) == size, "the output can't be written");
    free(values);
  }
  check(MXPredFree(predictor));
  return 0;
}
