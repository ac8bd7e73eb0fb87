/* A thread that ends inside a callback, as Python's daemon threads do, sleeps there. Not for Valgrind. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "check.h"

static const float VALUES[] = {1, 2, 3, 4};
static sem_t called;

static void end_thread(int key, NDArrayHandle pushed, NDArrayHandle stored, void *unused) {
  (void)key, (void)pushed, (void)stored, (void)unused;
  OK(sem_post(&called));
  pthread_exit(NULL);
}

static void *push(void *array) {
  KVStoreHandle store;
  const int key = 0;
  OK(MXKVStoreCreate("local", &store));
  OK(MXKVStoreInit(store, 1, &key, &array));
  OK(MXKVStoreSetUpdater(store, end_thread, NULL));
  OK(MXKVStorePush(store, 1, &key, &array, 0));
  CHECK(!"the push returned");
  return NULL;
}

int main(void) {
  NDArrayHandle array = matrix(2, 2, VALUES), sum = NULL;
  pthread_t thread;
  OK(sem_init(&called, 0, 0));
  OK(pthread_create(&thread, NULL, push, array));
  OK(sem_wait(&called));
  const struct timespec deadline = {time(NULL) + 2, 0};
  CHECK(pthread_timedjoin_np(thread, NULL, &deadline) == ETIMEDOUT);

  float total;
  OK(invoke("sum", 1, &array, NULL, NULL, &sum));
  OK(MXNDArraySyncCopyToCPU(sum, &total, 1));
  CHECK(total == 10);
  return 0;
}
