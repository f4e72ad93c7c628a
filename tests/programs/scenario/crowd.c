// crowd names|processes COUNT: that many NVTX ranges, one after another and each with a
// name of its own; in the main thread, or each in a new process.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void work(long item) {
  char name[32];
  snprintf(name, sizeof(name), "item %ld", item);
  nvtxRangePushA(name);
  nvtxRangePop();
}

int main(int count, char** words) {
  if (count != 3) return 2;
  nvtxMarkA("start");
  for (long item = 0; item < atol(words[2]); ++item) {
    if (strcmp(words[1], "names") == 0) {
      work(item);

    } else if (fork() == 0) {
      work(item);
      return 0;
    }
    wait(NULL);
  }
  return 0;
}
