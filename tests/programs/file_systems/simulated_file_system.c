// Preloaded into writers. Every file system has the type $SIMULATED_TYPE; with $SIMULATED_NO_LOCKS
// it refuses locks; and at a sync, it loses $SIMULATED_HOLE bytes from the middle of a profile.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

int statfs(const char* path, struct statfs* system) {
  const long result = syscall(SYS_statfs, path, system);
  const char* type = getenv("SIMULATED_TYPE");
  if (type != NULL) system->f_type = strtol(type, NULL, 16);
  return (int)result;
}

int fcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (getenv("SIMULATED_NO_LOCKS") != NULL && (command == F_SETLK || command == F_SETLKW)) {
    errno = ENOSYS;
    return -1;
  }
  return (int)syscall(SYS_fcntl, fd, command, argument);
}

int fsync(int fd) {
  static const char zeros[1 << 16];
  const char* hole = getenv("SIMULATED_HOLE");
  char link[32];
  char path[4096] = "";
  snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
  if (hole != NULL && readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, ".h5.tmp")) {
    const int file = open(path, O_WRONLY);
    if (pwrite(file, zeros, atol(hole), lseek(file, 0, SEEK_END) / 2) < 0) abort();
    close(file);
  }
  return (int)syscall(SYS_fsync, fd);
}
