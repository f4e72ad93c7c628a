// CUDA's entry point in a build without the CUDA Toolkit.
#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/recorder.hpp"

namespace rankscope::recorder::cupti {

RANKSCOPE_EXPORT int InitializeInjection() {
  if (claim_injection()) {
    note("cuda-left-out", "no GPU data: this rankscope was built without the CUDA Toolkit");
  }
  return 1;
}

}  // namespace rankscope::recorder::cupti
