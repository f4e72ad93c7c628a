#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/agent/agent_tree.hpp"

namespace rankscope::agent {

// The PMIx server that makes the writers of all nodes one MPI job. They need a namespace of their
// own, since MPI cannot be started twice in the step's. A process can have only one.
class PmixHost {
 public:
  PmixHost(Loop& loop, AgentTree& tree, const ipc::Roster& roster, int own_node,
           const std::string& key,
           const std::filesystem::path& scratch);  // Throws.

  [[nodiscard]] int first_rank() const { return first_rank_; }
  [[nodiscard]] int world_size() const { return world_size_; }

  // What a writer needs in its environment to find this server, as NAME=VALUE.
  [[nodiscard]] std::vector<std::string> admit(int rank) const;

 private:
  std::string namespace_;
  int first_rank_ = 0;
  int world_size_ = 0;
};

}  // namespace rankscope::agent
