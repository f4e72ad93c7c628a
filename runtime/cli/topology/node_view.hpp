// What `rankscope topology` shows of one node, and the three ways of printing it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/placement/planner.hpp"

namespace rankscope::cli {

struct TaskView {
  int number = 0;  // its rank, in a profile
  placement::TaskPlacement placement;
  std::string bound_by;  // empty in a preview
};

struct NodeView {
  std::string name;
  std::shared_ptr<const placement::Topology> topology;
  std::vector<placement::Device> gpus;  // the topology's, with what a profile adds
  placement::CpuSet step_cpus;
  placement::CpuSet shared_pool;
  std::vector<TaskView> tasks;
};

std::string topology_picture(const NodeView& node);
std::string topology_json(const std::vector<NodeView>& nodes);
// A NodeResourceTopology object, or a Kubernetes List of them.
std::string topology_koordinator(const std::vector<NodeView>& nodes, const std::string& run_name);

}  // namespace rankscope::cli
