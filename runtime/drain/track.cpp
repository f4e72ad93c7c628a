#include "runtime/drain/track.hpp"

#include <algorithm>

namespace rankscope::drain {

void Track::set_phase(int phase, std::int64_t time_ns) {
  constexpr std::size_t kMaxChanges = 1 << 18;
  if (keeps_history_) {
    if (history_.empty()) history_.push_back({0, phase_});
    if (history_.size() == kMaxChanges) history_.pop_front();
    history_.push_back({std::max(time_ns, history_.back().time_ns), phase});
  }
  phase_ = phase;
}

int Track::phase_at(std::int64_t time_ns) const {
  if (history_.empty() || time_ns >= history_.back().time_ns) return phase_;
  const auto later = std::ranges::upper_bound(history_, time_ns, {}, &Change::time_ns);
  return later == history_.begin() ? spool::kNone : std::prev(later)->phase;
}

void Track::forget_history_before(std::int64_t time_ns) {
  while (history_.size() > 1 && history_[1].time_ns <= time_ns) history_.pop_front();
}

}  // namespace rankscope::drain
