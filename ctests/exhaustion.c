/* Memory and threads run out, for real and by injection, from a process's very first call.
 * Each trial is a child of a process that has not used the library. Not for Valgrind. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "model.h"

enum { SUCCEEDED = 10, RAN_OUT = 11, NOT_REACHED = 12 };

static Model *model;
static Image image;

static int in_child(int (*trial)(long), long argument) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(trial(argument));
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  if (!WIFEXITED(status) || WEXITSTATUS(status) < SUCCEEDED) {
    fprintf(stderr, "the trial with %ld ended with wait status %#x\n", argument, (unsigned)status);
    exit(1);
  }
  return WEXITSTATUS(status);
}

static int write_model(long unused) {
  (void)unused;
  open_model(model);
  return SUCCEEDED;
}

/* What a frontend does on import, and then one prediction on four threads. */
static int work(void) {
  uint32_t count, arguments;
  const char **names, **texts, *text;
  AtomicSymbolCreator *creators;
  if (MXSetNumOMPThreads(4) || MXListAllOpNames(&count, &names) || MXSymbolListAtomicSymbolCreators(&count, &creators))
    return -1;
  for (uint32_t at = 0; at < count; at++)
    if (MXSymbolGetAtomicSymbolInfo(creators[at], &text, &text, &arguments, &texts, &texts, &texts, &text, NULL)) return -1;
  PredictorHandle predictor;
  if (create_predictor(model, image.shape, &predictor)) return -1;
  const int status = serve_with_predictor(predictor, &image);
  OK(MXPredFree(predictor));
  return status;
}

static int attempt(void) {
  if (work() == 0) return SUCCEEDED;
  CHECK(MXKeelGetLastErrorKind() == MXKeelOutOfMemory && strstr(MXGetLastError(), "OutOfMemoryError: "));
  return RAN_OUT;
}

/* Nothing that was set up while memory was short may be broken. */
static int recover(int outcome) {
  OK(work());
  finish();
  return outcome;
}

static const char *place;
static bool persistent;

static int with_injected_fault(long nth) {
  uint64_t fired;
  OK(MXKeelInjectFault(place, (uint64_t)nth, persistent, NULL));
  const int outcome = attempt();
  OK(MXKeelInjectFault(place, 0, false, &fired));
  CHECK(outcome == SUCCEEDED || (fired && strcmp(place, "thread_start")));
  return recover(fired ? outcome : NOT_REACHED);
}

static void sweep(const char *name, long growth) {
  long trials = 0;
  for (int way = 0; way < 2; way++) {
    place = name, persistent = way;
    for (long nth = 1; in_child(with_injected_fault, nth) != NOT_REACHED; nth += 1 + nth / growth) trials++;
  }
  printf("%ld trials of %s\n", trials, name);
  CHECK(trials > 0);
}

static bool fills_heap;

static int with_real_limit(long room) {
  struct rlimit limit;
  OK(getrlimit(RLIMIT_AS, &limit));
  const struct rlimit original = limit;
  limit.rlim_cur = memory(0) + (rlim_t)room;
  OK(setrlimit(RLIMIT_AS, &limit));
  for (size_t size = 1 << 20; fills_heap && size; size /= 2)
    for (void *volatile block = &limit; block;) block = malloc(size);
  const int outcome = attempt();
  OK(setrlimit(RLIMIT_AS, &original));
  return recover(outcome);
}

static void squeeze(const char *name, long step) {
  long outcomes[2] = {0};
  for (long room = 0; room < 16 << 20; room += step) outcomes[in_child(with_real_limit, room) == RAN_OUT]++;
  printf("under %s, %ld trials succeeded and %ld ran out of memory\n", name, outcomes[0], outcomes[1]);
  CHECK(outcomes[1] > 0 && (fills_heap || outcomes[0] > 0));
}

int main(int count, char **arguments) {
  const bool thorough = count > 1 && strcmp(arguments[1], "--thorough") == 0;
  setvbuf(stdout, NULL, _IONBF, 0);
  model = mmap(NULL, sizeof *model, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  in_child(write_model, 0);
  invent_image(model, 1, LARGEST, LARGEST, &image);
  sweep("thread_start", 1000);
  sweep("pool_allocation", 1000);
  sweep("heap_allocation", thorough ? 300 : 4);
  squeeze("RLIMIT_AS", thorough ? 4 << 10 : 100 << 10);
  fills_heap = true;
  squeeze("RLIMIT_AS with malloc exhausted", 4 << 20);
  return 0;
}
