#include "runtime/merge/clock.hpp"

#include <cmath>
#include <cstdlib>

namespace rankscope::merge {
namespace {

using spool::ClockBurst;

// How fast an offset is taken to wander, and how much worse a burst may be than that allows.
constexpr double kDrift = 2e-6;
constexpr double kFarWorse = 3;
// No two working clocks part faster, so a steeper step between bursts is their errors'.
constexpr double kSteepestSlope = 1e-3;

// For each burst, the least error that any burst allows at its time.
std::vector<double> allowed_errors(const std::vector<ClockBurst>& bursts) {
  std::vector<double> allowed(bursts.size());
  std::ranges::transform(bursts, allowed.begin(), &ClockBurst::error_ns);
  const auto carry = [&](std::size_t from, std::size_t to) {
    const auto apart = static_cast<double>(std::abs(bursts[to].local_ns - bursts[from].local_ns));
    allowed[to] = std::min(allowed[to], allowed[from] + kDrift * apart);
  };
  for (std::size_t index = 1; index < bursts.size(); ++index) carry(index - 1, index);
  for (std::size_t index = bursts.size(); index-- > 1;) carry(index, index - 1);
  return allowed;
}

bool too_steep(const ClockBurst& earlier, const ClockBurst& later) {
  return static_cast<double>(std::abs(later.offset_ns - earlier.offset_ns)) >=
         kSteepestSlope * static_cast<double>(later.local_ns - earlier.local_ns);
}

}  // namespace

std::vector<ClockBurst> trusted_bursts(std::vector<ClockBurst> bursts) {
  for (ClockBurst& burst : bursts) {
    burst = {plausible(burst.local_ns), plausible(burst.offset_ns),
             std::abs(plausible(burst.error_ns))};
  }
  std::ranges::stable_sort(bursts, {}, &ClockBurst::local_ns);
  const std::vector<double> allowed = allowed_errors(bursts);
  std::vector<ClockBurst> kept;
  for (std::size_t index = 0; index < bursts.size(); ++index) {
    const ClockBurst& burst = bursts[index];
    if (static_cast<double>(burst.error_ns) > kFarWorse * allowed[index]) continue;
    const auto conflicts = [&] { return !kept.empty() && too_steep(kept.back(), burst); };
    while (conflicts() && kept.back().error_ns > burst.error_ns) kept.pop_back();
    if (!conflicts()) kept.push_back(burst);
  }
  return kept;
}

Clock::Clock(std::vector<ClockBurst> bursts, std::int64_t zero_ns)
    : bursts_(std::move(bursts)), zero_ns_(zero_ns) {
  if (bursts_.empty()) bursts_.emplace_back();
}

void Clock::seek(std::int64_t local_ns) {
  const auto next = std::ranges::upper_bound(bursts_, local_ns, {}, &ClockBurst::local_ns);
  const bool first = next == bursts_.begin();
  const bool last = next == bursts_.end();
  const ClockBurst& before = first ? *next : next[-1];
  from_ns_ = first ? -kLatestTime : before.local_ns;
  until_ns_ = last ? kLatestTime + 1 : next->local_ns;
  offset_ns_ = before.offset_ns;
  slope_ = first || last ? 0
                         : static_cast<double>(next->offset_ns - before.offset_ns) /
                               static_cast<double>(until_ns_ - from_ns_);
}

}  // namespace rankscope::merge
