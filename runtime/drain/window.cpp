#include "runtime/drain/window.hpp"

#include <algorithm>
#include <utility>

namespace rankscope::drain {
namespace {

constexpr std::int64_t kOpen = Interval{}.end_ns;
// Past this many, the last interval grows instead, which keeps more and never less.
constexpr std::size_t kMaxIntervals = 1 << 16;

}  // namespace

Window::Window(Interval bounds, options::Capture capture)
    : bounds_(bounds), capture_(std::move(capture)) {
  review();
}

void Window::review() {
  keeps_all_ = selected_ && capture_.trigger == options::Trigger::kNone &&
               bounds_.start_ns == Interval().start_ns && bounds_.end_ns == kOpen;
}

void Window::set_cuda_profiler(bool on, std::int64_t time_ns) {
  if (capture_.trigger == options::Trigger::kCuda) set_capturing(on, time_ns);
}

void Window::set_pcontrol(bool on, std::int64_t time_ns) {
  if (capture_.trigger == options::Trigger::kPcontrol) set_capturing(on, time_ns);
}

bool Window::open_range(const NameRow& name, std::int64_t time_ns) {
  // Where the program has an NVTX range of that name, that one is meant.
  const bool is_pytorchs = name.category == Category("pytorch");
  if (is_pytorchs && follows_nvtx_) return false;
  if (!is_pytorchs && !std::exchange(follows_nvtx_, true) && ranges_seen_ > 1)
    ranges_seen_ = open_ranges_;
  if (open_ranges_++ > 0) return true;
  const std::int64_t after_skip = ranges_seen_++ - capture_.skip;
  if (after_skip >= 0 && after_skip < capture_.count.value_or(kOpen)) set_capturing(true, time_ns);
  return true;
}

void Window::range_closed(std::int64_t time_ns) {
  if (open_ranges_ > 0 && --open_ranges_ == 0) set_capturing(false, time_ns);
}

void Window::range_withdrawn(std::int64_t time_ns) {
  if (open_ranges_ == 1) --ranges_seen_;
  range_closed(time_ns);
}

void Window::set_capturing(bool on, std::int64_t time_ns) {
  const bool was_on = !captured_.empty() && captured_.back().end_ns == kOpen;
  if (on == was_on) return;
  if (!on) {
    captured_.back().end_ns = std::max(time_ns, captured_.back().start_ns);
  } else if (captured_.size() == kMaxIntervals ||
             (!captured_.empty() && time_ns <= captured_.back().end_ns)) {
    captured_.back().end_ns = kOpen;
  } else {
    captured_.push_back({time_ns, kOpen});
  }
}

wire::WindowState Window::state() const {
  if (!captured_.empty() && captured_.back().end_ns == kOpen) return wire::WindowState::kOpen;
  const bool is_over = ranges_seen_ - capture_.skip >= capture_.count.value_or(kOpen);
  return is_over ? wire::WindowState::kOver : wire::WindowState::kClosed;
}

bool Window::is_captured(std::int64_t start_ns, std::int64_t end_ns) const {
  if (captured_.empty()) return false;
  if (end_ns >= captured_.back().start_ns) return start_ns <= captured_.back().end_ns;
  const auto first = std::ranges::lower_bound(captured_, start_ns, {}, &Interval::end_ns);
  return first != captured_.end() && first->start_ns <= end_ns;
}

std::vector<Interval> Window::intervals(Interval life) const {
  std::vector<Interval> kept;
  if (!selected_) return kept;
  for (Interval part :
       capture_.trigger == options::Trigger::kNone ? std::vector{life} : captured_) {
    part.start_ns = std::max({part.start_ns, bounds_.start_ns, life.start_ns});
    part.end_ns = std::min({part.end_ns, bounds_.end_ns, life.end_ns});
    if (part.start_ns <= part.end_ns) kept.push_back(part);
  }
  return kept;
}

}  // namespace rankscope::drain
