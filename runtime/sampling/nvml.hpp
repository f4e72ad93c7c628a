// NVIDIA's management library, loaded only if the node has it.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runtime/drain/recording.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::sampling {

constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

// The GPUs that belong to a step. The agent is outside the job's device cgroup, so nothing else
// keeps it from other users' GPUs.
struct GpuChoice {
  bool is_all = false;
  std::set<std::string> names;  // numbers or UUIDs
};

// Empty without NVML. It can take seconds where the driver is asleep; any thread may call it.
std::vector<GpuRow> list_gpus(const GpuChoice& choice, const std::string& library = kNvmlLibrary);

// Samples the chosen GPUs, and any that the application turns out to use, from a thread of its own:
// NVML can take seconds to start and milliseconds to answer, and the application stalls if the
// drain does.
class GpuSampler {
 public:
  GpuSampler(drain::Recording& recording, const GpuChoice& choice, std::int64_t interval_ns,
             const std::string& library = kNvmlLibrary);
  GpuSampler(const GpuSampler&) = delete;
  GpuSampler& operator=(const GpuSampler&) = delete;
  ~GpuSampler();

  // Moves what the thread has read into the recording.
  void collect(std::int64_t latest_ns = std::numeric_limits<std::int64_t>::max());

  void set_interval(std::int64_t interval_ns);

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
