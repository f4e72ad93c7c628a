// What rankscope tells a person on standard error.
#pragma once

#include <unistd.h>

#include <chrono>
#include <string>
#include <string_view>

namespace rankscope::os {

// "rankscope: LINE", in one write.
void print_message(std::string_view line, int fd = STDERR_FILENO);

// Shows "rankscope: ACTIVITY, 42%" once the work has gone on for a while: in place on a terminal,
// and twice a minute elsewhere if `in_logs` is set.
class ProgressLine {
 public:
  explicit ProgressLine(std::string_view activity, bool in_logs = false)
      : activity_(activity), in_logs_(in_logs) {}
  ProgressLine(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  void show(int percent);
  void clear();

 private:
  std::string activity_;
  bool in_logs_, on_terminal_ = isatty(STDERR_FILENO) != 0, is_on_screen_ = false;
  std::chrono::steady_clock::time_point shown_at_;
};

}  // namespace rankscope::os
