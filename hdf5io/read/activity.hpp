// HDF5 keeps text in a heap without checksums, and can crash or loop on a damaged one. A program's
// signal handlers can tell from this that the file was the cause.
#pragma once

#include <atomic>

namespace rankscope::read {

struct Activity {
  std::atomic<const char*> path{nullptr};  // of the file that HDF5 is reading now, if any
  std::atomic<unsigned> steps{0};          // grows with every column or batch
};

inline Activity activity;

}  // namespace rankscope::read
