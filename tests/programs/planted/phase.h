// Work is planted as sleep, which a loaded machine stretches less than computing.
#pragma once

#include <nvtx3/nvToolsExt.h>
#include <time.h>

static inline long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void phase(const char* name, long ms) {
  nvtxRangePushA(name);
  nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
  nvtxRangePop();
}
