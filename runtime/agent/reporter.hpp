#pragma once

#include <string>
#include <vector>

#include "runtime/agent/agent_config.hpp"
#include "runtime/ipc/channel.hpp"

namespace rankscope::agent {

// How a node reaches the user: through the rendezvous for srun, the script's standard error for a
// batch step, and the waiting `rankscope run` processes otherwise.
class Reporter {
 public:
  Reporter(const AgentConfig& config, os::UniqueFd batch_stderr);

  void add_listener(ipc::Channel listener) { listeners_.push_back(std::move(listener)); }

  // Shows that the first node is alive. `percent` is -1 before the merge.
  void beat(int percent);

  void conclude(std::vector<std::string> lines, bool part_is_kept, bool part_is_saved);

 private:
  [[nodiscard]] bool speaks_to_srun() const;
  void tell_srun(const std::vector<std::string>& lines, bool part_is_kept);
  bool tell_a_listener(const ipc::Fields& message);

  const AgentConfig& config_;
  os::UniqueFd batch_stderr_;
  std::vector<ipc::Channel> listeners_;
  step::Status status_;
};

}  // namespace rankscope::agent
