#pragma once

#include <time.h>

static inline double thread_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Uses CPU time in the calling function itself, however busy the machine is.
__attribute__((always_inline)) static inline void spin(double seconds) {
  for (const double end = thread_seconds() + seconds; thread_seconds() < end;) {
    unsigned long state = 1;
    for (int step = 0; step < 200000; ++step) {
      state = state * 3 + 1;
      __asm__ volatile("" : "+r"(state));
    }
  }
}
