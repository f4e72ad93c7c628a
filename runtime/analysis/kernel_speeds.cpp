#include "runtime/analysis/kernel_speeds.hpp"

#include <algorithm>
#include <cmath>

namespace rankscope::analysis {

void KernelSpeeds::add(std::size_t device, const Event& kernel) {
  constexpr std::size_t kMaxEntries = std::size_t{1} << 19;
  const std::uint64_t key = pair_key(kernel.name, kernel.kernel_config);
  if (entries_ >= kMaxEntries && !(times_.contains(key) && times_[key].contains(device))) return;
  Time& time = times_[key][device];
  entries_ += time.launches++ == 0 ? 1 : 0;
  time.total_ns += kernel.end_ns - kernel.start_ns;
}

void KernelSpeeds::compare(std::vector<GpuUse::Device>& devices) const {
  constexpr double kSlower = 1.05;
  for (const auto& [kernel, by_device] : times_) {
    // A GPU that several ranks share gives each of them only turns.
    const auto is_comparable = [&](std::size_t device) {
      return devices[device].ranks.size() == 1;
    };
    std::vector<double> means;
    for (const auto& [device, time] : by_device) {
      if (is_comparable(device)) means.push_back(ratio(time.total_ns, time.launches));
    }
    if (means.size() < 2) continue;
    const auto median = means.begin() + (std::ssize(means) - 1) / 2;
    std::nth_element(means.begin(), median, means.end());
    for (const auto& [device, time] : by_device) {
      if (!is_comparable(device)) continue;
      GpuUse::Device& sums = devices[device];
      sums.shared_kernels_ns += time.total_ns;
      sums.peers_kernels_ns += std::llround(*median * time.launches);
      sums.shared_kernels += 1;
      sums.slower_kernels += ratio(time.total_ns, time.launches) > kSlower * *median ? 1 : 0;
    }
  }
}

}  // namespace rankscope::analysis
