/* RLIMIT_AS for a program under qemu-user, which accepts that limit and ignores it.
 *
 * `qemu -R` gives the program a bounded address space, and this takes all of it but the room that the limit leaves. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

static rlim_t limit = RLIM_INFINITY;
static struct {
  void *start;
  size_t bytes;
} taken[1024];
static size_t count;

static void *take(size_t bytes) { return mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

int getrlimit(__rlimit_resource_t resource, struct rlimit *out) {
  if (resource != RLIMIT_AS) return (int)syscall(SYS_prlimit64, 0, resource, NULL, out);
  *out = (struct rlimit){limit, RLIM_INFINITY};
  return 0;
}

int setrlimit(__rlimit_resource_t resource, const struct rlimit *wanted) {
  CHECK(resource == RLIMIT_AS);
  for (; count; count--) OK(munmap(taken[count - 1].start, taken[count - 1].bytes));
  if ((limit = wanted->rlim_cur) == RLIM_INFINITY) return 0;
  const size_t used = memory(0), room = limit > used ? limit - used : 0, page = (size_t)sysconf(_SC_PAGESIZE);
  void *spared = room ? take(room) : NULL;
  CHECK(spared != MAP_FAILED);
  for (size_t bytes = 1 << 28; bytes >= page; bytes /= 16)
    while ((taken[count].start = take(bytes)) != MAP_FAILED) {
      taken[count++].bytes = bytes;
      CHECK(count < sizeof taken / sizeof *taken);
    }
  return room ? munmap(spared, room) : 0;
}
