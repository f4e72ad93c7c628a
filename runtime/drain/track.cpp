#include "runtime/drain/track.hpp"

namespace rankscope::drain {
namespace {

constexpr std::size_t kFirstChanges = 4, kMinChanges = 1 << 10, kMaxChanges = 1 << 18;

}  // namespace

void Track::resize_history(std::size_t size) {
  std::vector<Change> resized(size);
  for (std::size_t number = begin_; number != end_; ++number)
    resized[number & (size - 1)] = change(number);
  history_ = std::move(resized);
  mask_ = size - 1;
}

void Track::make_room() {
  const std::size_t size = history_.size();
  if (size == 0) {
    resize_history(kFirstChanges);
    history_[end_++] = {0, phase_};
  } else if (size < kMinChanges || (size < kMaxChanges && allowance_.take(size * sizeof(Change)))) {
    resize_history(2 * size);
  } else {
    begin_ += size / 64;
  }
}

std::size_t Track::first_after(std::int64_t time_ns, std::size_t first, std::size_t last) const {
  while (first < last) {
    const std::size_t middle = first + (last - first) / 2;
    if (change(middle).time_ns <= time_ns) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

int Track::phase_at(std::int64_t time_ns) const {
  if (end_ == 0 || time_ns >= changed_ns_) return phase_;
  // Questions mostly come in the order of time, so the answer tends to lie just past the last.
  constexpr std::size_t kNearby = 8;
  const bool is_near = last_asked_ >= begin_ && last_asked_ + kNearby < end_ &&
                       change(last_asked_).time_ns <= time_ns &&
                       time_ns < change(last_asked_ + kNearby).time_ns;
  const std::size_t later = is_near ? first_after(time_ns, last_asked_, last_asked_ + kNearby)
                                    : first_after(time_ns, begin_, end_);
  if (later == begin_) return kNone;
  last_asked_ = later - 1;
  return change(last_asked_).phase;
}

void Track::forget_history_before(std::int64_t time_ns) {
  if (end_ - begin_ < 2 || change(begin_ + 1).time_ns > time_ns) return;
  begin_ = first_after(time_ns, begin_, end_) - 1;
  std::size_t size = history_.size();
  while (size > kFirstChanges && 8 * (end_ - begin_) <= size) size /= 2;
  if (size == history_.size()) return;
  resize_history(size);
  allowance_.shrink_to((std::max(size, kMinChanges) - kMinChanges) * sizeof(Change));
}

}  // namespace rankscope::drain
