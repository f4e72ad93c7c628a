#include "runtime/cli/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>

namespace rankscope::cli {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kInterval{250};
constexpr int kEndingSignals[] = {SIGINT, SIGTERM, SIGHUP};

volatile std::sig_atomic_t caught_signal = 0;
struct Interrupted {};

class ProgressLine {
 public:
  explicit ProgressLine(std::string_view activity)
      : activity_(isatty(STDERR_FILENO) == 1 ? activity : "") {
    struct sigaction action {};
    action.sa_handler = [](int number) { caught_signal = number; };
    action.sa_flags = SA_RESETHAND;  // A second signal does not wait.
    for (std::size_t index = 0; index < std::size(kEndingSignals); ++index) {
      sigaction(kEndingSignals[index], nullptr, &inherited_[index]);
      if (inherited_[index].sa_handler != SIG_IGN)
        sigaction(kEndingSignals[index], &action, nullptr);
    }
    std::signal(SIGXFSZ, SIG_IGN);  // A file size limit becomes an ordinary write error.
  }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) std::fputs("\r\033[K", stderr);
    for (std::size_t index = 0; index < std::size(kEndingSignals); ++index) {
      sigaction(kEndingSignals[index], &inherited_[index], nullptr);
    }
  }

  void update(double share) {
    if (caught_signal != 0) throw Interrupted{};
    if (activity_.empty() || Clock::now() < next_) return;
    fmt::print(stderr, "\rrankscope: {}, {:3.0f}%", activity_, 100 * share);
    next_ = Clock::now() + kInterval;
    shown_ = true;
  }

 private:
  std::string_view activity_;
  struct sigaction inherited_[std::size(kEndingSignals)]{};
  Clock::time_point next_ = Clock::now() + kInterval;
  bool shown_ = false;
};

}  // namespace

void with_progress(std::string_view activity, const std::function<void(const Progress&)>& work) {
  try {
    ProgressLine line(activity);
    work([&line](double share) { line.update(share); });
  } catch (const Interrupted&) {
    // The work has cleaned up, and the signal is raised again below.
  }
  if (caught_signal != 0) std::raise(caught_signal);
}

}  // namespace rankscope::cli
