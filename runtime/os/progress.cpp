#include "runtime/os/progress.hpp"

#include <csignal>

#include "runtime/os/console.hpp"

namespace rankscope::os {
namespace {

constexpr int kEndingSignals[] = {SIGINT, SIGTERM, SIGHUP};

volatile std::sig_atomic_t caught_signal = 0;
struct Interrupted {};

// While it lives, the signals that would end the program are only noted.
class SignalCatcher {
 public:
  SignalCatcher() {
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
  SignalCatcher(const SignalCatcher&) = delete;
  ~SignalCatcher() {
    for (std::size_t index = 0; index < std::size(kEndingSignals); ++index) {
      sigaction(kEndingSignals[index], &inherited_[index], nullptr);
    }
  }

 private:
  struct sigaction inherited_[std::size(kEndingSignals)]{};
};

}  // namespace

void with_progress(std::string_view activity, const std::function<void(const Progress&)>& work) {
  try {
    const SignalCatcher catcher;
    ProgressLine line(activity);
    work([&line](double share) {
      if (caught_signal != 0) throw Interrupted{};
      line.show(static_cast<int>(100 * share));
    });
  } catch (const Interrupted&) {
    // The work has cleaned up, and the signal is raised again below.
  }
  if (caught_signal != 0) std::raise(caught_signal);
}

}  // namespace rankscope::os
