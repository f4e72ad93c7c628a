#include "runtime/placement/cpu_set.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::placement {
namespace {

[[noreturn]] void refuse(std::string_view list, const std::string& why) {
  throw std::invalid_argument(fmt::format("'{}' is not a list such as 0-3,8: {}", list, why));
}

int parse_index(std::string_view text, std::string_view list) {
  const std::optional<int> index = os::to_integer<int>(os::trimmed(text));
  if (!index || *index < 0 || *index > CpuSet::kMaxIndex) {
    refuse(list, fmt::format("'{}' is not a number from 0 to {}", text, CpuSet::kMaxIndex));
  }
  return *index;
}

}  // namespace

CpuSet CpuSet::parse(std::string_view list) {
  CpuSet set;
  for (const std::string_view range : os::split(os::trimmed(list), ',')) {
    const std::size_t dash = range.find('-', 1);
    const int first = parse_index(range.substr(0, dash), list);
    const int last = dash == range.npos ? first : parse_index(range.substr(dash + 1), list);
    if (last < first) refuse(list, fmt::format("the range {} runs backwards", range));
    for (int index = first; index <= last; ++index) set.insert(index);
  }
  return set;
}

CpuSet CpuSet::from_mask(const cpu_set_t& mask, std::size_t bytes) {
  CpuSet set;
  for (int index = 0, left = CPU_COUNT_S(bytes, &mask); left > 0; ++index) {
    if (!CPU_ISSET_S(index, bytes, &mask)) continue;
    set.insert(index);
    --left;
  }
  return set;
}

CpuSet CpuSet::of_thread(pid_t thread) {
  cpu_set_t masks[8];  // The kernel refuses a mask smaller than its own, which is 8192 at most.
  if (sched_getaffinity(thread, sizeof masks, masks) != 0) return {};
  return from_mask(*masks, sizeof masks);
}

void CpuSet::to_mask(cpu_set_t& mask, std::size_t bytes) const {
  CPU_ZERO_S(bytes, &mask);
  for (const int index : indexes()) CPU_SET_S(index, bytes, &mask);
}

std::string CpuSet::to_string() const { return os::format_list(indexes(), SIZE_MAX); }

std::vector<int> CpuSet::indexes() const {
  std::vector<int> all;
  for (int index = -1; (index = hwloc_bitmap_next(bits_, index)) >= 0;) all.push_back(index);
  return all;
}

void CpuSet::insert(int index) {
  if (index < 0 || index > kMaxIndex) {
    throw std::invalid_argument(fmt::format("{} is not an index from 0 to {}", index, kMaxIndex));
  }
  hwloc_bitmap_set(bits_, index);
}

}  // namespace rankscope::placement
