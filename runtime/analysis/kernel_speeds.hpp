// Compares GPUs by the kernels that they have in common.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

class KernelSpeeds {
 public:
  void add(std::size_t device, const Event& kernel);
  // Fills in each device's shared and slower kernels.
  void compare(std::vector<GpuUse::Device>& devices) const;

 private:
  struct Time {
    std::int64_t launches = 0, total_ns = 0;
  };

  // By name and launch configuration, then by device.
  std::unordered_map<std::uint64_t, std::unordered_map<std::size_t, Time>> times_;
  std::size_t entries_ = 0;
};

}  // namespace rankscope::analysis
