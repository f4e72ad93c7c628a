#include "runtime/os/console.hpp"

#include "runtime/os/file.hpp"

namespace rankscope::os {

void print_message(std::string_view line, int fd) {
  write_all(fd, "rankscope: " + std::string(line) + "\n");
}

void ProgressLine::show(int percent) {
  if (percent < 0 || activity_.empty() || !(on_terminal_ || in_logs_)) return;
  const auto now = std::chrono::steady_clock::now();
  if (shown_at_ == decltype(now)()) shown_at_ = now;
  if (now - shown_at_ < std::chrono::milliseconds(on_terminal_ ? 250 : 30'000)) return;
  shown_at_ = now;
  is_on_screen_ = on_terminal_;
  const std::string text = "rankscope: " + activity_ + ", " + std::to_string(percent) + "%";
  write_all(STDERR_FILENO, on_terminal_ ? "\r" + text : text + "\n");
}

void ProgressLine::clear() {
  if (std::exchange(is_on_screen_, false)) write_all(STDERR_FILENO, "\r\033[K");
}

}  // namespace rankscope::os
