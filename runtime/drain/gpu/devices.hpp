#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "runtime/drain/decoder.hpp"
#include "runtime/drain/process.hpp"

namespace rankscope::drain {

// Which of the node's GPUs each of one process's device numbers means. The numbers depend on
// CUDA_VISIBLE_DEVICES, so they go through the UUID.
class Devices {
 public:
  explicit Devices(Process& process) : process_(process) {}

  [[nodiscard]] bool add(const RingRecord& record);
  void driver_has_listed() { has_listed_ = true; }

  // A row of the node's GPUs, or nothing while more may still be learnt of the device.
  std::optional<int> find(std::uint32_t device);

  // The same from whatever is known by now, which may be kNone.
  int settle(std::uint32_t device);

 private:
  Process& process_;
  std::map<std::uint32_t, GpuRow> from_cupti_, from_driver_;
  std::map<std::uint32_t, int> rows_;
  bool has_listed_ = false;
};

}  // namespace rankscope::drain
