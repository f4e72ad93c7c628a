// Which of one rank's events reach the timeline. A new Window keeps them all.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "runtime/options/values.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::drain {

struct Interval {
  std::int64_t start_ns = std::numeric_limits<std::int64_t>::min();
  std::int64_t end_ns = std::numeric_limits<std::int64_t>::max();
};

class Window {
 public:
  Window() = default;
  Window(Interval bounds, options::Capture capture);

  // What may start or stop a capture.
  // True if the range counts, and must then be closed or withdrawn.
  bool range_opened(const NameRow& name, std::int64_t time_ns) {
    return is_captured_range(name) && open_range(name, time_ns);
  }
  void range_closed(std::int64_t time_ns);
  void range_withdrawn(std::int64_t time_ns);  // It was no step after all.
  void set_cuda_profiler(bool on, std::int64_t time_ns);
  void set_pcontrol(bool on, std::int64_t time_ns);

  void set_selected(bool selected) {
    selected_ = selected;
    review();
  }
  [[nodiscard]] bool selected() const { return selected_; }

  void start(std::int64_t time_ns) {
    bounds_.start_ns = time_ns;
    review();
  }

  [[nodiscard]] bool keeps_all() const { return keeps_all_; }
  // An event is kept whole if any of it lies inside.
  [[nodiscard]] bool keeps(std::int64_t start_ns, std::int64_t end_ns) const {
    return selected_ && end_ns >= bounds_.start_ns && start_ns <= bounds_.end_ns &&
           (capture_.trigger == options::Trigger::kNone || is_captured(start_ns, end_ns));
  }

  // The kept times that lie within `life`.
  [[nodiscard]] std::vector<Interval> intervals(Interval life) const;
  [[nodiscard]] wire::WindowState state() const;  // of the capture
  [[nodiscard]] std::int64_t ranges_seen() const { return ranges_seen_; }
  [[nodiscard]] bool was_triggered() const { return !captured_.empty(); }

  [[nodiscard]] bool is_captured_range(const NameRow& name) const {
    return capture_.trigger == options::Trigger::kNvtx && name.text == capture_.range &&
           (!capture_.domain || name.domain == *capture_.domain);
  }

 private:
  void review();
  [[nodiscard, gnu::noinline]] bool is_captured(std::int64_t start_ns, std::int64_t end_ns) const;
  bool open_range(const NameRow& name, std::int64_t time_ns);
  void set_capturing(bool on, std::int64_t time_ns);

  Interval bounds_;
  options::Capture capture_;
  bool selected_ = true;
  bool keeps_all_ = true;
  std::vector<Interval> captured_;
  std::int64_t open_ranges_ = 0;
  std::int64_t ranges_seen_ = 0;
  bool follows_nvtx_ = false;
};

}  // namespace rankscope::drain
