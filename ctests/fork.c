/* Threads fork while others compute, and processes exit with threads in the library. Not for Valgrind. */
#include <stdatomic.h>
#include <sys/wait.h>

#include "model.h"

enum { FORKERS = 3, FORKS = 100, EXITS = 100, STATUS = 42 };

static Model model;
static Image images[THREADS];
static CachedOpHandle op;
static NDArrayHandle counters;
static atomic_bool stop;

static void *compute(void *argument) {
  const Image *image = &images[(intptr_t)argument];
  OK(MXSetNumOMPThreads(3));
  while (!stop) {
    PredictorHandle predictor;
    OK(serve_with_cached_op(&model, op, image));
    OK(create_predictor(&model, image->shape, &predictor));
    OK(serve_with_predictor(predictor, image));
    OK(MXPredFree(predictor));
    OK(invoke("_plus_scalar", 1, &counters, "scalar", "1", &counters));
  }
  return NULL;
}

static void expect_status(pid_t child, int expected) {
  int status;
  CHECK(child > 0 && waitpid(child, &status, 0) == child);
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == expected);
}

/* The child computes, with workers of its own, and finds no array half written. */
static void *keep_forking(void *argument) {
  uint64_t seed = (uint64_t)(intptr_t)argument;
  for (int round = 0; round < FORKS; round++) {
    usleep(below(&seed, 2000));
    const pid_t child = fork();
    if (child == 0) {
      static float seen[512 * 512];
      alarm(120);
      OK(MXSetNumOMPThreads(2));
      OK(serve_with_cached_op(&model, op, &images[round % THREADS]));
      OK(MXNDArraySyncCopyToCPU(counters, seen, 512 * 512));
      for (int at = 0; at < 512 * 512; at++) CHECK(seen[at] == seen[0]);
      OK(invoke("_plus_scalar", 1, &counters, "scalar", "1", &counters));
      _exit(0);
    }
    expect_status(child, 0);
    OK(serve_with_cached_op(&model, op, &images[0]));
  }
  return NULL;
}

static void exit_with_threads_inside(void) {
  uint64_t seed = 0;
  for (int round = 0; round < EXITS; round++) {
    const uint32_t delay = below(&seed, 5000);
    const pid_t child = fork();
    if (child == 0) {
      pthread_t threads[4];
      alarm(120);
      start_threads(threads, 4, compute);
      usleep(delay);
      if (round % 2) OK(MXNotifyShutdown());
      exit(STATUS);
    }
    expect_status(child, STATUS);
  }
}

int main(void) {
  static const float zeros[512 * 512];
  alarm(800);
  open_model(&model);
  OK(MXCreateCachedOp(model.symbol, &op));
  counters = matrix(512, 512, zeros);
  for (uint32_t index = 0; index < THREADS; index++) invent_image(&model, index, LARGEST - 9 * index, LARGEST, &images[index]);
  exit_with_threads_inside();

  pthread_t computers[4], forkers[FORKERS];
  start_threads(computers, 4, compute);
  start_threads(forkers, FORKERS, keep_forking);
  join_threads(forkers, FORKERS);
  stop = true;
  join_threads(computers, 4);
  OK(MXNDArrayFree(counters));
  OK(MXFreeCachedOp(op));
  close_model(&model);
  return finish();
}
