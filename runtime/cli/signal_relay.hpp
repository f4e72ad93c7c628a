// Gives `rankscope run`'s command the signals that it would have had without us, once each.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "runtime/os/file.hpp"

namespace rankscope::cli {

// Slurm's cgroup tracking signals the task alone. Its other trackers, mpirun and terminals signal
// the command too, and nothing in a signal says which it was. So an idle child stands beside the
// command as a witness: what reaches it has reached the command.
class SignalRelay {
 public:
  // Blocks the signals until it is destroyed, and then drops those that are pending.
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  ~SignalRelay();

  // For the command's process, before exec.
  void restore_inherited() const;

  struct End {
    int wait_status = 0;
    bool was_told_to_stop = false;
  };
  [[nodiscard]] End supervise(pid_t command) const;

 private:
  [[nodiscard]] bool witness_had(const siginfo_t& signal) const;

  sigset_t signals_{}, inherited_mask_{};
  sighandler_t inherited_child_action_;
  os::UniqueFd to_witness_;
  pid_t witness_ = -1;
};

}  // namespace rankscope::cli
