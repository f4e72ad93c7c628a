// NVIDIA's management library, loaded only if the node has it.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "runtime/drain/recording.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::sampling {

constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

std::vector<GpuRow> list_gpus(const std::string& library);

// Samples every GPU from a thread of its own: NVML can take seconds to start and milliseconds to
// answer, and the application stalls if the drain does.
class GpuSampler {
 public:
  GpuSampler(drain::Recording& recording, std::int64_t interval_ns,
             const std::string& library = kNvmlLibrary);
  GpuSampler(const GpuSampler&) = delete;
  GpuSampler& operator=(const GpuSampler&) = delete;
  ~GpuSampler();

  // Moves what the thread has read into the recording.
  void collect(std::int64_t latest_ns = std::numeric_limits<std::int64_t>::max());

  // Takes a last sample, dated `end_ns`. Waits no longer than `timeout_ns` for a driver that
  // hangs.
  void finish(std::int64_t end_ns, std::int64_t timeout_ns = 2'000'000'000);

 private:
  struct Shared;

  drain::Recording& recording_;
  std::shared_ptr<Shared> shared_;  // the thread may outlive this object
  std::vector<int> gpu_rows_;
};

}  // namespace rankscope::sampling
