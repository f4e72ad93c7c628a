#pragma once

#include <map>

#include "runtime/agent/agent_tree.hpp"

namespace rankscope::agent {

// Looks for clients' queries in the rendezvous. Only the first node does, and any node that has
// stopped hearing its parent; the rest get them through the tree.
class QueryWatch {
 public:
  QueryWatch(Loop& loop, const AgentConfig& config, AgentTree& tree);

  void stop() { has_stopped_ = true; }

 private:
  using Seen = std::map<std::string, std::int64_t>;  // when each query's folder was first seen

  void look();

  Loop& loop_;
  const AgentConfig& config_;
  AgentTree& tree_;
  Seen seen_;
  bool has_stopped_ = false;
};

}  // namespace rankscope::agent
