/* A small classifier for images of any size, which the programs about threads and memory serve. */
#ifndef MODEL_H_
#define MODEL_H_

#include <math.h>
#include <mxnet/c_predict_api.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

enum { FILTERS = 16, CLASSES = 4, LARGEST = 96, THREADS = 8 };

static const char JSON[] =
    "{\"nodes\": [{\"op\": \"null\", \"name\": \"image\", \"inputs\": []},"
    " {\"op\": \"null\", \"name\": \"filters\", \"inputs\": []},"
    " {\"op\": \"Convolution\", \"name\": \"conv\", \"inputs\": [[0, 0], [1, 0]],"
    "  \"attrs\": {\"kernel\": \"(3,3)\", \"num_filter\": \"16\", \"no_bias\": \"1\"}},"
    " {\"op\": \"relu\", \"name\": \"relu\", \"inputs\": [[2, 0]]},"
    " {\"op\": \"Pooling\", \"name\": \"pool\", \"inputs\": [[3, 0]],"
    "  \"attrs\": {\"global_pool\": \"1\", \"pool_type\": \"avg\"}},"
    " {\"op\": \"null\", \"name\": \"weights\", \"inputs\": []},"
    " {\"op\": \"FullyConnected\", \"name\": \"scores\", \"inputs\": [[4, 0], [5, 0]],"
    "  \"attrs\": {\"num_hidden\": \"4\", \"no_bias\": \"1\"}}], \"heads\": [[6, 0]]}";

typedef struct {
  uint32_t shape[4];
  float pixels[3 * LARGEST * LARGEST];
  float scores[CLASSES];
} Image;

typedef struct {
  float filters[FILTERS][3][3][3], weights[CLASSES][FILTERS];
  NDArrayHandle arrays[2];
  char file[4096];
  int file_size;
  SymbolHandle symbol;
} Model;

static inline uint32_t below(uint64_t *seed, uint32_t end) {
  *seed = *seed * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(*seed >> 33) % end;
}

static inline void randomize(uint64_t *seed, void *values, size_t count) {
  for (size_t i = 0; i < count; i++) ((float *)values)[i] = (float)below(seed, 2001) / 1000 - 1;
}

static inline uint32_t size_of(const uint32_t shape[4]) { return shape[0] * shape[1] * shape[2] * shape[3]; }

static inline int upload(const uint32_t *shape, uint32_t rank, const void *values, NDArrayHandle *array) {
  *array = NULL;
  return MXNDArrayCreate(shape, rank, 1, 0, 0, array) ||
         MXNDArraySyncCopyFromCPU(*array, values, rank == 4 ? size_of(shape) : shape[0] * shape[1]);
}

/* Makes the weights, without the library. */
static inline void invent_model(Model *model) {
  uint64_t seed = 1;
  randomize(&seed, model->filters, FILTERS * 27);
  randomize(&seed, model->weights, CLASSES * FILTERS);
}

static inline void open_model(Model *model) {
  invent_model(model);
  OK(upload((const uint32_t[]){FILTERS, 3, 3, 3}, 4, model->filters, &model->arrays[0]));
  OK(upload((const uint32_t[]){CLASSES, FILTERS}, 2, model->weights, &model->arrays[1]));
  OK(MXSymbolCreateFromJSON(JSON, &model->symbol));
  char path[] = "/tmp/model-XXXXXX";
  close(mkstemp(path));
  OK(MXNDArraySave(path, 2, model->arrays, (const char *[]){"arg:filters", "arg:weights"}));
  FILE *file = fopen(path, "rb");
  model->file_size = (int)fread(model->file, 1, sizeof model->file, file);
  fclose(file);
  unlink(path);
}

static inline void close_model(Model *model) {
  OK(MXNDArrayFree(model->arrays[0]));
  OK(MXNDArrayFree(model->arrays[1]));
  OK(MXSymbolFree(model->symbol));
}

/* Makes an image and works out its scores, without the library. */
static inline void invent_image(const Model *model, uint64_t seed, uint32_t height, uint32_t width, Image *image) {
  memcpy(image->shape, (const uint32_t[]){1, 3, height, width}, sizeof image->shape);
  randomize(&seed, image->pixels, size_of(image->shape));
  memset(image->scores, 0, sizeof image->scores);
  for (int filter = 0; filter < FILTERS; filter++) {
    double total = 0;
    for (uint32_t y = 0; y + 2 < height; y++)
      for (uint32_t x = 0; x + 2 < width; x++) {
        float sum = 0;
        for (int channel = 0; channel < 3; channel++)
          for (int row = 0; row < 3; row++)
            for (int column = 0; column < 3; column++)
              sum += model->filters[filter][channel][row][column] *
                     image->pixels[(channel * height + y + row) * width + x + column];
        total += sum > 0 ? sum : 0;
      }
    for (int kind = 0; kind < CLASSES; kind++)
      image->scores[kind] += (float)(model->weights[kind][filter] * total / (height - 2) / (width - 2));
  }
}

static inline void check_scores(const Image *image, const float *scores) {
  for (int kind = 0; kind < CLASSES; kind++) CHECK(fabsf(scores[kind] - image->scores[kind]) < 1e-4f);
}

/* Runs an array through a cached operator, and frees it. */
static inline int score(const Model *model, CachedOpHandle op, NDArrayHandle input, float *scores) {
  NDArrayHandle inputs[] = {input, model->arrays[0], model->arrays[1]}, *outputs = NULL;
  int count = 0, status = MXInvokeCachedOp(op, 3, inputs, &count, &outputs);
  if (status == 0) {
    NDArrayHandle output = outputs[0];
    status = MXNDArraySyncCopyToCPU(output, scores, CLASSES);
    OK(MXNDArrayFree(output));
  }
  OK(MXNDArrayFree(input));
  return status;
}

/* These two return the library's status, and end the program if an answer is wrong. */
static inline int serve_with_cached_op(const Model *model, CachedOpHandle op, const Image *image) {
  NDArrayHandle input;
  float scores[CLASSES];
  if (upload(image->shape, 4, image->pixels, &input)) {
    OK(MXNDArrayFree(input));
    return -1;
  }
  if (score(model, op, input, scores)) return -1;
  check_scores(image, scores);
  return 0;
}

static inline int serve_with_predictor(PredictorHandle predictor, const Image *image) {
  float scores[CLASSES];
  if (MXPredSetInput(predictor, "image", image->pixels, size_of(image->shape)) || MXPredForward(predictor) ||
      MXPredGetOutput(predictor, 0, scores, CLASSES))
    return -1;
  check_scores(image, scores);
  return 0;
}

static inline int create_predictor(const Model *model, const uint32_t shape[4], PredictorHandle *predictor) {
  return MXPredCreate(JSON, model->file, model->file_size, 1, 0, 1, (const char *[]){"image"},
                      (const uint32_t[]){0, 4}, shape, predictor);
}

/* Replaces a predictor by one for another shape, or keeps it if that fails. */
static inline int reshape(PredictorHandle *predictor, const uint32_t shape[4]) {
  PredictorHandle old = *predictor;
  if (MXPredReshape(1, (const char *[]){"image"}, (const uint32_t[]){0, 4}, shape, old, predictor)) return -1;
  return MXPredFree(old);
}

/* Starts `work(index)` on threads with stacks of 256 KiB, the least that the library supports. */
static inline void start_threads(pthread_t *threads, int count, void *(*work)(void *)) {
  pthread_attr_t attributes;
  OK(pthread_attr_init(&attributes));
  OK(pthread_attr_setstacksize(&attributes, 256 << 10));
  for (intptr_t index = 0; index < count; index++) OK(pthread_create(&threads[index], &attributes, work, (void *)index));
  OK(pthread_attr_destroy(&attributes));
}

static inline void join_threads(pthread_t *threads, int count) {
  for (int index = 0; index < count; index++) OK(pthread_join(threads[index], NULL));
}

/* A field of /proc/self/statm, in bytes: 0 is the address space, and 1 the resident memory. */
static inline size_t memory(int field) {
  size_t pages[2];
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%zu %zu", &pages[0], &pages[1]) == 2);
  fclose(file);
  return pages[field] * (size_t)sysconf(_SC_PAGESIZE);
}

#endif
