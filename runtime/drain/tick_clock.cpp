#include "runtime/drain/tick_clock.hpp"

#include <algorithm>

#include "runtime/os/file.hpp"

namespace rankscope::drain {

bool TickClock::cycles_are_usable() {
#ifdef __x86_64__
  return os::read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource") ==
         "tsc\n";
#else
  return false;
#endif
}

void TickClock::add_point(std::uint64_t ticks, std::int64_t ns) {
  constexpr std::size_t kMaxLines = 1 << 14;
  Line line{.ticks = ticks, .ns = ns};
  if (!lines_.empty()) {
    if (ticks <= lines_.back().ticks || ns <= lines_.back().ns) return;
    join(lines_.back(), line);
    join(whole_, line);
    line.slope = lines_.back().slope;
  } else {
    whole_ = line;
  }
  lines_.push_back(line);
  if (lines_.size() < kMaxLines) return;

  // Thins the older half, which only the starts of very long calls still need.
  std::vector<Line> kept;
  for (std::size_t index = 0; index < lines_.size(); index += index < kMaxLines / 2 ? 2 : 1) {
    if (!kept.empty()) join(kept.back(), lines_[index]);
    kept.push_back(lines_[index]);
  }
  lines_ = std::move(kept);
}

void TickClock::join(Line& line, const Line& next) {
  line.slope = static_cast<std::uint64_t>((static_cast<__uint128_t>(next.ns - line.ns) << 32) /
                                          (next.ticks - line.ticks));
}

std::int64_t TickClock::to_ns_slowly(std::uint64_t ticks, Stretch& last) const {
  // Scribbled ticks must not overflow the sums that they end up in.
  constexpr std::uint64_t kFarthest = 1ULL << 56, kLatestNs = kFarthest << 4;
  const auto remember = [&](const Line& line, std::uint64_t length) {
    const std::uint64_t skipped = (ticks - line.ticks) >> 32 << 32;
    last = {line.ticks + skipped, std::min(length - skipped, UINT64_MAX / (line.slope + 1)),
            line.slope, line.ns + scale(skipped, line.slope)};
  };
  if (lines_.empty()) {
    if (ticks < kLatestNs) remember({}, kLatestNs);
    return static_cast<std::int64_t>(std::min(ticks, kLatestNs));
  }
  const auto next = std::ranges::upper_bound(lines_, ticks, {}, &Line::ticks);
  if (next == lines_.begin()) return next->ns;
  const Line& line = *std::prev(next);
  // The last line changes with the next point.
  if (next != lines_.end()) remember(line, next->ticks - line.ticks);
  return line.ns + scale(std::min(ticks - line.ticks, kFarthest), line.slope);
}

}  // namespace rankscope::drain
