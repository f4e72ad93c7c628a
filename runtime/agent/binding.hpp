#pragma once

#include <string>
#include <vector>

#include "runtime/agent/agent_config.hpp"
#include "runtime/placement/topology.hpp"
#include "runtime/spool/catalog.hpp"
#include "runtime/step/task_setup.hpp"

namespace rankscope::agent {

struct TaskBinding {
  ipc::TaskReply reply;
  spool::Rank row;
};

struct NodeBinding {
  placement::CpuSet step_cpus, shared_pool;
  std::vector<TaskBinding> tasks;  // in the order of the requests
  std::string failure;             // why no plan could be made, if so
};

placement::CpuSet cpus_of_mask(const std::string& mask);

// Plans inside the CPUs that the launcher gave this node's tasks, and so never outside the step's
// allocation. With `may_move` false, it only describes where they are.
NodeBinding bind_tasks(const placement::Topology& topology, const AgentConfig& config,
                       const std::vector<ipc::TaskRequest>& requests, bool may_move);

}  // namespace rankscope::agent
