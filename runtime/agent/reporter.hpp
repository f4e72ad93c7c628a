#pragma once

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

  // A part that is kept is either saved beside the output, or stays in the node's spool.
  void conclude(ipc::AgentResult result, bool part_is_saved, bool spool_stays);

 private:
  [[nodiscard]] bool speaks_to_srun() const;
  void tell_srun(const ipc::AgentResult& result, bool spool_stays);
  bool tell_a_listener(const ipc::Fields& message);

  const AgentConfig& config_;
  os::UniqueFd batch_stderr_;
  std::vector<ipc::Channel> listeners_;
  ipc::NodeStatus status_;
};

}  // namespace rankscope::agent
