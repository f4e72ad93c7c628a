#include "runtime/cli/profile.hpp"

#include <hdf5.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

#include "hdf5io/read/activity.hpp"
#include "runtime/cli/command.hpp"

namespace rankscope::cli {
namespace {

// Of CPU time, so that a slow file system is never taken for a loop.
constexpr time_t kLongestStepSeconds = 2;

[[noreturn]] void give_up(const char* path) {
  for (const std::string_view part :
       {"rankscope: ", path, " is corrupted: HDF5 cannot follow its structure\n"}) {
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  _exit(kExitUnusable);
}

void on_crash(int number) {
  if (const char* path = read::activity.path) give_up(path);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void on_tick(int) {
  static unsigned steps_before = 0;
  const char* path = read::activity.path;
  if (path != nullptr && read::activity.steps == steps_before) give_up(path);
  steps_before = read::activity.steps;
}

void watch_hdf5() {
  // Runaway recursion leaves no room on the ordinary stack.
  static char handler_stack[1 << 16];
  const stack_t stack{.ss_sp = handler_stack, .ss_size = sizeof handler_stack};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  action.sa_handler = on_crash;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) sigaction(number, &action, nullptr);
  action.sa_handler = on_tick;
  sigaction(SIGVTALRM, &action, nullptr);
  const itimerval ticks{{kLongestStepSeconds, 0}, {kLongestStepSeconds, 0}};
  setitimer(ITIMER_VIRTUAL, &ticks, nullptr);
  // After a failed read, HDF5's own clean-up at exit prints pages about what it cannot close.
  H5dont_atexit();
}

}  // namespace

Reader open_profile(const std::string& path) {
  watch_hdf5();
  return Reader(path);
}

}  // namespace rankscope::cli
