// Lists of GPUs as Slurm and CUDA spell them.
#include <algorithm>

#include "runtime/os/text.hpp"
#include "runtime/placement/planner.hpp"

namespace rankscope::placement {
namespace {

constexpr int kUnknown = -1;

int gpu_named(const Topology& topology, std::string_view entry) {
  const std::vector<Device>& gpus = topology.gpus();
  entry = os::trimmed(entry);
  if (const std::optional<int> ordinal = os::to_integer<int>(entry)) {
    return *ordinal >= 0 && *ordinal < std::ssize(gpus) ? *ordinal : kUnknown;
  }
  if (entry.starts_with("MIG-GPU-")) entry = entry.substr(4, entry.find('/') - 4);
  const auto matches = [&](const Device& gpu) {
    return gpu.uuid.starts_with(entry) || ("GPU-" + gpu.uuid) == entry;
  };
  if (entry.empty() || std::ranges::count_if(gpus, matches) != 1) return kUnknown;
  return static_cast<int>(std::ranges::find_if(gpus, matches) - gpus.begin());
}

// One GPU, or kUnknown, for each entry of `visible`.
std::vector<int> gpus_by_entry(const Topology& topology, std::string_view visible,
                               std::string_view step_gpus) {
  std::vector<int> step;
  for (const std::string_view entry : os::split(step_gpus, ',')) {
    step.push_back(gpu_named(topology, entry));
  }
  std::vector<int> gpus;
  bool all_within_step = true;
  bool all_count_the_step = true;
  for (const std::string_view entry : os::split(visible, ',')) {
    gpus.push_back(gpu_named(topology, entry));
    const std::optional<int> ordinal = os::to_integer<int>(os::trimmed(entry));
    all_within_step &= std::ranges::find(step, gpus.back()) != step.end();
    all_count_the_step &= ordinal && gpus.back() != kUnknown && *ordinal < std::ssize(step);
  }
  if (!all_within_step && all_count_the_step) {
    for (int& gpu : gpus) gpu = step[gpu];
  }
  return gpus;
}

}  // namespace

std::vector<int> resolve_gpus(const Topology& topology, std::string_view visible,
                              std::string_view step_gpus) {
  std::vector<int> gpus;
  for (const int gpu : gpus_by_entry(topology, visible, step_gpus)) {
    if (gpu != kUnknown && std::ranges::find(gpus, gpu) == gpus.end()) gpus.push_back(gpu);
  }
  return gpus;
}

std::string nearest_first(const Topology& topology, const std::vector<int>& nearest,
                          std::string_view visible, std::string_view step_gpus) {
  const std::vector<std::string_view> entries = os::split(visible, ',');
  const std::vector<int> gpus = gpus_by_entry(topology, visible, step_gpus);
  // CUDA stops at an entry that it does not know, so moving one could reveal or hide a GPU.
  if (std::ranges::find(gpus, kUnknown) != gpus.end()) return std::string(visible);
  std::vector<std::pair<std::ptrdiff_t, std::size_t>> order;
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    order.emplace_back(std::ranges::find(nearest, gpus[entry]) - nearest.begin(), entry);
  }
  std::sort(order.begin(), order.end());
  std::string list;
  for (const auto& [nearness, entry] : order) {
    list.append(list.empty() ? "" : ",").append(entries[entry]);
  }
  return list;
}

std::optional<int> visible_ordinal(const Topology& topology, int gpu, std::string_view visible,
                                   std::string_view step_gpus) {
  const std::vector<int> gpus = gpus_by_entry(topology, visible, step_gpus);
  const auto found = std::ranges::find(gpus, gpu);
  if (found == gpus.end()) return std::nullopt;
  return static_cast<int>(found - gpus.begin());
}

}  // namespace rankscope::placement
