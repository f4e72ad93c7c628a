#include "runtime/agent/binding.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"
#include "runtime/placement/planner.hpp"

namespace rankscope::agent {
namespace {

using placement::CpuSet;
using placement::Policy;
using placement::Topology;

std::string visible_gpus(const Topology& topology, const ipc::TaskRequest& request) {
  if (request.has_visible_gpus) return request.visible_gpus;
  std::vector<std::string> all;
  for (std::size_t gpu = 0; gpu < topology.gpus().size(); ++gpu) all.push_back(std::to_string(gpu));
  return os::joined(all, ",");
}

CpuSet step_cpus_of(const Topology& topology, const AgentConfig& config,
                    const std::vector<ipc::TaskRequest>& requests) {
  CpuSet cpus;
  for (const ipc::TaskRequest& request : requests) cpus |= cpus_of_mask(request.cpu_mask);
  if (config.launch.allocated_cores.empty()) return cpus;
  // Without task/affinity or task/cgroup, or with --cpu-bind=none, a mask is the whole machine.
  const CpuSet allocated = cpus & topology.cpus_of_abstract_cores(config.launch.allocated_cores);
  return cpus.includes(topology.all_cpus()) && !allocated.empty() ? allocated : cpus;
}

// Who decides where the tasks run.
Binder decider(const AgentConfig& config, const std::vector<ipc::TaskRequest>& requests) {
  const Binder binder = config.step.binder;
  const std::string& policy = config.settings.bind;
  if (policy != "auto" && policy != "none" && config.launch.mode != "batch") return "rankscope";
  if (binder == "user") return "user";
  // Masks that differ may be the user's choice, where nothing tells.
  const bool may_be_users =
      binder == "unknown" && std::ranges::any_of(requests, [&](const auto& request) {
        return request.cpu_mask != requests[0].cpu_mask;
      });
  return policy == "none" || binder == "inner" || binder == "site" || may_be_users
             ? Binder("launcher")
             : Binder("rankscope");
}

placement::Plan make_plan(const Topology& topology, const AgentConfig& config,
                          const std::vector<ipc::TaskRequest>& requests, const CpuSet& cpus,
                          Policy policy) {
  placement::Request wanted{.cpus = cpus,
                            .tasks = static_cast<int>(requests.size()),
                            .cpus_per_task = config.launch.cpus_per_task,
                            .policy = policy,
                            .gpus = std::vector<int>()};
  for (const ipc::TaskRequest& request : requests) {
    wanted.task_gpus.push_back(
        placement::resolve_gpus(topology, visible_gpus(topology, request), request.step_gpus));
    for (const int gpu : wanted.task_gpus.back()) {
      if (std::ranges::count(*wanted.gpus, gpu) == 0) wanted.gpus->push_back(gpu);
    }
  }
  if (std::ranges::count(wanted.task_gpus, wanted.task_gpus[0]) == wanted.tasks) {
    wanted.task_gpus.clear();
  }
  return placement::plan(topology, wanted);
}

void order_gpus(const Topology& topology, const ipc::TaskRequest& request, bool reorders,
                const std::vector<int>& nearest, TaskBinding& task) {
  if (nearest.empty()) return;
  std::string visible = visible_gpus(topology, request);
  if (reorders) {
    visible = placement::nearest_first(topology, nearest, visible, request.step_gpus);
    task.reply.variables.push_back("CUDA_VISIBLE_DEVICES=" + visible);
  }
  task.row.nearest_gpu = nearest[0];
  if (const auto ordinal =
          placement::visible_ordinal(topology, nearest[0], visible, request.step_gpus)) {
    task.reply.variables.push_back("RANKSCOPE_NEAREST_GPU=" + std::to_string(*ordinal));
  }
}

void apply_plan(const Topology& topology, const AgentConfig& config,
                const std::vector<ipc::TaskRequest>& requests, NodeBinding& binding) {
  const Policy policy = placement::parse_policy(config.settings.bind);
  const placement::Plan plan = make_plan(topology, config, requests, binding.step_cpus, policy);
  binding.shared_pool = plan.shared_pool;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const placement::TaskPlacement& place = plan.tasks[index];
    TaskBinding& task = binding.tasks[index];
    cpu_set_t mask{};
    place.cpuset.to_mask(mask);
    task.reply.cpu_mask = step::mask_bytes(mask);
    if (place.numa.size() == 1) task.reply.preferred_numa = place.numa.indexes()[0];
    task.row.bound_by = Binder("rankscope").text();
    order_gpus(topology, requests[index], policy == Policy::kGpu, place.gpus, task);
  }
}

}  // namespace

CpuSet cpus_of_mask(const std::string& mask) {
  return CpuSet::from_mask(step::mask_from_bytes(mask));
}

NodeBinding bind_tasks(const Topology& topology, const AgentConfig& config,
                       const std::vector<ipc::TaskRequest>& requests, bool may_move) {
  NodeBinding binding;
  const Binder chosen_by = decider(config, requests);
  for (const ipc::TaskRequest& request : requests) {
    const CpuSet given = cpus_of_mask(request.cpu_mask);
    binding.tasks.push_back(
        {.row = {.task = request.task,
                 .cpuset = given.to_string(),
                 .numa_set = topology.numa_of(given).to_string(),
                 .bound_by = (chosen_by == "user" ? chosen_by : Binder("launcher")).text(),
                 .launcher_cpuset = given.to_string()}});
  }
  try {
    binding.step_cpus = step_cpus_of(topology, config, requests);
    if (requests.empty()) return binding;
    if (may_move && chosen_by == "rankscope") {
      apply_plan(topology, config, requests, binding);
      return binding;
    }
    for (std::size_t index = 0; index < requests.size() && config.step.binder != "inner"; ++index) {
      const auto here = make_plan(topology, config, {requests[index]},
                                  cpus_of_mask(requests[index].cpu_mask), Policy::kNone);
      order_gpus(topology, requests[index], false, here.tasks[0].gpus, binding.tasks[index]);
    }
  } catch (const std::invalid_argument& error) {
    binding.failure = error.what();
  }
  return binding;
}

}  // namespace rankscope::agent
