#include "runtime/cli/signal_relay.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "runtime/os/spawn.hpp"

namespace rankscope::cli {
namespace {

// A sender that goes through a list of processes needs this long to get to the witness.
constexpr timespec kGrace{0, 30'000'000};

// Answers each signal's number with its sender, or -1 if it is not pending.
[[noreturn]] void be_witness(int socket) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "signal-witness");  // so that `pkill rankscope` does not look like a group's
  for (int number = 0; recv(socket, &number, sizeof(number), 0) > 0;) {
    sigset_t asked;
    sigemptyset(&asked);
    sigaddset(&asked, number);
    siginfo_t signal{};
    const pid_t sender = sigtimedwait(&asked, &signal, &kGrace) == number ? signal.si_pid : -1;
    send(socket, &sender, sizeof(sender), MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

SignalRelay::SignalRelay() : inherited_child_action_(std::signal(SIGCHLD, SIG_DFL)) {
  sigemptyset(&signals_);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2,
                           SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGURG, SIGIO, SIGPWR}) {
    sigaddset(&signals_, number);
  }
  for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) sigaddset(&signals_, number);
  sigprocmask(SIG_BLOCK, &signals_, &inherited_mask_);

  // Without a witness, every signal is passed on.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  to_witness_.reset(ends[0]);
  const os::UniqueFd theirs(ends[1]);
  witness_ = fork();
  if (witness_ != 0) return;
  to_witness_.reset();
  be_witness(theirs.get());
}

SignalRelay::~SignalRelay() {
  if (witness_ > 0) {
    kill(witness_, SIGKILL);
    os::wait_for(witness_);
  }
  for (const timespec now{}; sigtimedwait(&signals_, nullptr, &now) > 0;) {
  }
  restore_inherited();
}

void SignalRelay::restore_inherited() const {
  std::signal(SIGCHLD, inherited_child_action_);
  sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
}

bool SignalRelay::witness_had(const siginfo_t& signal) const {
  pid_t sender = -1;
  return send(to_witness_.get(), &signal.si_signo, sizeof(signal.si_signo), MSG_NOSIGNAL) > 0 &&
         recv(to_witness_.get(), &sender, sizeof(sender), 0) > 0 && sender == signal.si_pid;
}

SignalRelay::End SignalRelay::supervise(pid_t command) const {
  End end;
  while (true) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals_, &signal) < 0) continue;
    if (signal.si_signo == SIGTERM || signal.si_signo == SIGINT) end.was_told_to_stop = true;
    if (signal.si_signo == SIGCHLD) {
      if (waitpid(command, &end.wait_status, WNOHANG) == command) return end;
    } else if (!witness_had(signal) || getpgid(command) != getpgrp()) {
      kill(command, signal.si_signo);
    }
  }
}

}  // namespace rankscope::cli
