// Three NVTX ranges and an exit status. The test of staging compiles it against an old C library.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  for (int range = 0; range < 3; ++range) {
    nvtxRangePushA("work");
    nvtxRangePop();
  }
  const char* path = getenv("LD_LIBRARY_PATH");
  printf("library path: %s\n", path == NULL ? "unset" : path);
  return 7;
}
