#pragma once

#include <cstdint>
#include <vector>

#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {

class IdleCpus {
 public:
  explicit IdleCpus(std::vector<int> cpus) : cpus_(std::move(cpus)) {}  // ascending

  // How many of the CPUs have been idle since the last call, on average. The first gives 0.
  double measure(std::int64_t now_ns);

 private:
  std::vector<int> cpus_;
  KernelFile times_{"/proc/stat"};
  std::int64_t measured_ns_ = 0, idle_ticks_ = 0;
};

}  // namespace rankscope::sampling
