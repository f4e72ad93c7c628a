// Preloaded, it simulates a process that has outgrown its bound.
#include <stddef.h>

static volatile char hoard[200 << 20];

__attribute__((constructor)) static void fill(void) {
  for (size_t offset = 0; offset < sizeof(hoard); offset += 4096) hoard[offset] = 1;
}
