#include "runtime/drain/track.hpp"

#include <algorithm>

namespace rankscope::drain {

void Track::set_phase(int phase, std::int64_t time_ns) {
  constexpr std::size_t kMinChanges = 1 << 10, kMaxChanges = 1 << 18, kMaxNodeChanges = 1 << 22;
  nvtx_phase_ = phase;
  if (phase == kNone) phase = outer_phase_;
  if (keeps_history_) {
    node_changes_ -= history_.size();
    if (history_.empty()) history_.push_back({0, phase_});
    if (history_.size() >= (node_changes_ < kMaxNodeChanges ? kMaxChanges : kMinChanges))
      history_.pop_front();
    history_.push_back({std::max(time_ns, history_.back().time_ns), phase});
    node_changes_ += history_.size();
  }
  phase_ = phase;
}

int Track::phase_at(std::int64_t time_ns) const {
  if (history_.empty() || time_ns >= history_.back().time_ns) return phase_;
  // Questions mostly come in the order of time, so the answer tends to lie just past the last.
  constexpr std::size_t kNearby = 8;
  auto first = history_.begin();
  auto last = history_.end();
  if (last_asked_ + kNearby < history_.size()) {
    const auto near = first + static_cast<std::ptrdiff_t>(last_asked_);
    if (near->time_ns <= time_ns && time_ns < near[kNearby].time_ns) {
      first = near;
      last = near + kNearby;
    }
  }
  const auto later = std::ranges::upper_bound(first, last, time_ns, {}, &Change::time_ns);
  last_asked_ = std::max<std::ptrdiff_t>(later - history_.begin() - 1, 0);
  return later == history_.begin() ? kNone : std::prev(later)->phase;
}

void Track::forget_history_before(std::int64_t time_ns) {
  for (; history_.size() > 1 && history_[1].time_ns <= time_ns; --node_changes_)
    history_.pop_front();
}

}  // namespace rankscope::drain
