/* Preloaded, this fails the nth call that changes a file, or kills the process there. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>
#include <sys/types.h>

/* <signal.h> would bring in a declaration of `syscall` that differs from the one below. */
int raise(int);
enum { KILL = 9 };

/* The tests set these. With `persistent`, every later call fails too. */
int countdown, kills, persistent, fired;
/* Whether to lack an exchange of names and the reserving of space, as NFS does. */
int is_primitive;

static int fails(void) {
  if (countdown == 0 || --countdown > 0) return 0;
  if (kills) raise(KILL);
  countdown = persistent;
  fired = 1;
  errno = EIO;
  return 1;
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void *bytes, size_t count) {
  return file > 2 && fails() ? -1 : NEXT(write)(file, bytes, count);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t at) {
  return fails() ? -1 : NEXT(pwrite64)(file, bytes, count, at);
}

int fdatasync(int file) { return fails() ? -1 : NEXT(fdatasync)(file); }

int ftruncate64(int file, off64_t length) { return fails() ? -1 : NEXT(ftruncate64)(file, length); }

int fallocate(int file, int mode, off_t start, off_t length) {
  errno = EOPNOTSUPP;
  return is_primitive || fails() ? -1 : NEXT(fallocate)(file, mode, start, length);
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_renameat2 && is_primitive) return errno = EINVAL, -1;
  return NEXT(syscall)(number, a, b, c, d, e, f);
}
