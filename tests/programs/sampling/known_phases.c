// Computes in two NVTX ranges, and exits the moment the second one ends.
#include <nvtx3/nvToolsExt.h>

#include "spin.h"

__attribute__((noinline)) void assemble(void) { spin(0.3); }
__attribute__((noinline)) void solve(void) { spin(0.2); }

int main(void) {
  nvtxRangePushA("assembling");
  assemble();
  nvtxRangePop();
  nvtxRangePushA("solving");
  solve();
  nvtxRangePop();
  return 0;
}
