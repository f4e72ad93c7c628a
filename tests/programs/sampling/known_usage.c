// known_usage CPU_SECONDS MEMORY_MIB IO_MIB: uses that much, writing and then reading the I/O.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "spin.h"

enum { kMib = 1 << 20 };

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const size_t bytes = strtoul(argv[2], NULL, 10) * kMib + 1;
  const long blocks = strtol(argv[3], NULL, 10);
  static char block[kMib];
  FILE* file = tmpfile();
  if (file == NULL) return 1;
  for (long index = 0; index < blocks; ++index) {
    if (pwrite(fileno(file), block, kMib, 0) != kMib) return 1;
    if (pread(fileno(file), block, kMib, 0) != kMib) return 1;
  }
  char* memory = malloc(bytes);
  if (memory == NULL) return 1;
  memset(memory, 1, bytes);
  __asm__ volatile("" : : "r"(memory) : "memory");
  spin(strtod(argv[1], NULL) - thread_seconds());
  free(memory);
  return 0;
}
