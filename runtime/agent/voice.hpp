#pragma once

#include <string>
#include <vector>

#include "runtime/agent/assignment.hpp"
#include "runtime/step/channel.hpp"

namespace rankscope::agent {

// How a node reaches the user: through the board for srun, the script's standard error for a batch
// step, and the waiting `rankscope run` processes otherwise.
class Voice {
 public:
  Voice(const Assignment& assignment, os::UniqueFd batch_stderr);

  void add_listener(step::Channel listener) { listeners_.push_back(std::move(listener)); }

  // Shows that the first node is alive. `percent` is -1 before the merge.
  void beat(int percent);

  void conclude(std::vector<std::string> lines, bool part_is_kept, bool part_is_saved);

 private:
  [[nodiscard]] bool speaks_to_srun() const;
  void tell_srun(const std::vector<std::string>& lines, bool part_is_kept);
  bool tell_a_listener(const step::Fields& message);

  const Assignment& assignment_;
  os::UniqueFd batch_stderr_;
  std::vector<step::Channel> listeners_;
  step::Status status_;
};

}  // namespace rankscope::agent
