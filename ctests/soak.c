/* Eight threads serve images of changing sizes under a tight limit, and one request in twenty is bad.
 * Half share two cached operators, and half own a predictor each. Not for Valgrind.
 *
 *     soak [REQUESTS]
 */
#include <stdatomic.h>

#include "model.h"

enum { IMAGES = 400, PARTS = 10, SMALLEST = 8 };

static Model model;
static Image images[IMAGES];
static CachedOpHandle shared[2];
static long requests_per_part;
static pthread_barrier_t part_done;
static atomic_long answered, crowded_out, oversized, malformed;

/* Sends a shape with no pixels of interest the way that a real image goes. */
static int send_shape(PredictorHandle *predictor, CachedOpHandle op, const uint32_t shape[4]) {
  NDArrayHandle input;
  float scores[CLASSES];
  if (*predictor) return reshape(predictor, shape) || MXPredForward(*predictor) ? -1 : 0;
  return MXNDArrayCreate(shape, 4, 1, 0, 0, &input) ? -1 : score(&model, op, input, scores);
}

/* Each bad request has a number of its own in its shape, which its error must show. */
static void send_bad_request(PredictorHandle *predictor, CachedOpHandle op, uint64_t *seed) {
  const uint32_t mark = 1000 + below(seed, 1000), way = below(seed, 4);
  /* Too large to hold, too large to convolve, with the wrong channels, and thinner than the kernel. */
  const uint32_t shapes[][4] = {{1, 3, mark, 20000}, {1, 3, mark, 300}, {1, mark, 3, 3}, {1, 3, mark, 1}};
  char number[16];
  snprintf(number, sizeof number, ",%u,", way == 1 ? mark - 2 : mark);
  CHECK(send_shape(predictor, op, shapes[way]) == -1);
  if (MXKeelGetLastErrorKind() == MXKeelOutOfMemory) {
    atomic_fetch_add(way < 2 ? &oversized : &malformed, 1);
    CHECK(way != 0 || strstr(MXGetLastError(), number));
  } else {
    atomic_fetch_add(&malformed, 1);
    CHECK(way >= 2 && MXKeelGetLastErrorKind() == MXKeelInvalidArgument);
    CHECK(strstr(MXGetLastError(), way == 2 ? number : "kernel"));
  }
}

static void *serve(void *argument) {
  const intptr_t index = (intptr_t)argument;
  uint64_t seed = (uint64_t)index + 1;
  PredictorHandle predictor = NULL;
  if (index % 2) OK(create_predictor(&model, images[0].shape, &predictor));
  for (int part = 0; part < PARTS; part++) {
    for (long request = 0; request < requests_per_part; request++) {
      const CachedOpHandle op = shared[below(&seed, 2)];
      const Image *image = &images[below(&seed, IMAGES)];
      if (below(&seed, 20) == 0) {
        send_bad_request(&predictor, op, &seed);
        /* A predictor may be left holding an oversized input. */
        while (predictor && reshape(&predictor, images[0].shape)) CHECK(MXKeelGetLastErrorKind() == MXKeelOutOfMemory);
        continue;
      }
      /* A good request may only fail because others hold the memory, and then works when repeated. */
      while (predictor ? reshape(&predictor, image->shape) || serve_with_predictor(predictor, image)
                       : serve_with_cached_op(&model, op, image)) {
        CHECK(MXKeelGetLastErrorKind() == MXKeelOutOfMemory && !strstr(MXGetLastError(), "20000"));
        atomic_fetch_add(&crowded_out, 1);
        usleep(1000);
      }
      OK(MXNDArrayWaitAll());
      atomic_fetch_add(&answered, 1);
    }
    pthread_barrier_wait(&part_done);
    pthread_barrier_wait(&part_done);
  }
  OK(MXPredFree(predictor));
  return NULL;
}

int main(int count, char **arguments) {
  const long requests = count > 1 ? atol(arguments[1]) : 4000;
  requests_per_part = requests / THREADS / PARTS;
  alarm(600 + (unsigned)(requests / 50));
  open_model(&model);
  uint64_t seed = 0;
  for (int index = 0; index < IMAGES; index++) {
    const uint32_t height = SMALLEST + below(&seed, LARGEST - SMALLEST), width = SMALLEST + below(&seed, LARGEST - SMALLEST);
    invent_image(&model, (uint64_t)index, height, width, &images[index]);
  }
  const char *flags[] = {"static_alloc", "static_shape"}, *on[] = {"1", "1"};
  OK(MXCreateCachedOpEX(model.symbol, 0, NULL, NULL, &shared[0], true));
  OK(MXCreateCachedOpEX(model.symbol, 2, flags, on, &shared[1], true));
  OK(MXKeelSetMemoryLimit(1, 0, "16MiB"));

  pthread_t threads[THREADS];
  size_t resident[PARTS];
  OK(pthread_barrier_init(&part_done, NULL, THREADS + 1));
  start_threads(threads, THREADS, serve);
  for (int part = 0; part < PARTS; part++) {
    pthread_barrier_wait(&part_done);
    /* The limit bounds the cache, whose size of the moment would hide a slow leak. */
    CHECK(statistic("live_bytes") + statistic("cached_bytes") <= 16 << 20);
    OK(MXStorageEmptyCache(1, 0));
    resident[part] = memory(1);
    printf("%ld requests: %.1f MiB resident\n", (part + 1) * requests_per_part * THREADS, (double)resident[part] / (1 << 20));
    pthread_barrier_wait(&part_done);
  }
  join_threads(threads, THREADS);
  printf("%ld answered (%ld retries for want of memory), %ld oversized, %ld malformed\n", answered, crowded_out,
         oversized, malformed);
  CHECK(oversized > 0 && malformed > 0);
  CHECK(resident[PARTS - 1] < resident[1] + (2 << 20));
  OK(MXFreeCachedOp(shared[0]));
  OK(MXFreeCachedOp(shared[1]));
  close_model(&model);
  return finish();
}
