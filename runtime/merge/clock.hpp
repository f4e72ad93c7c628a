#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/spool/catalog.hpp"

namespace rankscope::merge {

// Times beyond this come only from damage. Within it, no sum of a few of them overflows.
constexpr std::int64_t kLatestTime = std::int64_t{1} << 60;

constexpr std::int64_t plausible(std::int64_t time_ns) {
  return std::clamp(time_ns, -kLatestTime, kLatestTime);
}

// The period that `delay`, `duration` and `last` keep. What overlaps it is kept whole.
struct Cut {
  std::int64_t from_ns = -4 * kLatestTime, to_ns = 4 * kLatestTime;
  // What any node lacks for want of space, ascending and apart. All lose it, or the missing ranks
  // would seem innocent of the others' waits.
  std::vector<spool::Period> gaps;

  [[nodiscard]] bool is_in_gap(std::int64_t start_ns, std::int64_t end_ns) const {
    return std::ranges::any_of(
        gaps, [&](spool::Period gap) { return start_ns > gap.start_ns && end_ns <= gap.end_ns; });
  }
  [[nodiscard]] bool has_gap() const {
    return std::ranges::any_of(
        gaps, [&](spool::Period gap) { return gap.start_ns < to_ns && gap.end_ns > from_ns; });
  }
  [[nodiscard]] bool keeps(std::int64_t start_ns, std::int64_t end_ns) const {
    return end_ns >= from_ns && start_ns <= to_ns && !is_in_gap(start_ns, end_ns);
  }
};

// The bursts worth following, in order of time.
std::vector<spool::ClockBurst> trusted_bursts(std::vector<spool::ClockBurst> bursts);

// Turns one node's times into the profile's. The offset is interpolated between bursts, and held
// before the first and after the last. Later times never come out earlier, so nesting survives.
class Clock {
 public:
  // `bursts` come from trusted_bursts(), and `zero_ns` is on the first node's clock.
  Clock(std::vector<spool::ClockBurst> bursts, std::int64_t zero_ns);

  std::int64_t operator()(std::int64_t local_ns) {
    local_ns = plausible(local_ns);
    return local_ns - offset_at(local_ns) - zero_ns_;
  }

  std::int64_t offset_at(std::int64_t local_ns) {
    if (local_ns < from_ns_ || local_ns >= until_ns_) [[unlikely]] {
      seek(local_ns);
    }
    return offset_ns_ +
           static_cast<std::int64_t>(slope_ * static_cast<double>(local_ns - from_ns_));
  }

 private:
  void seek(std::int64_t local_ns);

  std::vector<spool::ClockBurst> bursts_;
  std::int64_t zero_ns_;
  std::int64_t from_ns_ = 0, until_ns_ = 0, offset_ns_ = 0;  // the stretch last used
  double slope_ = 0;
};

}  // namespace rankscope::merge
