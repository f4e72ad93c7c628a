#include "runtime/agent/binding.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"
#include "runtime/placement/planner.hpp"

namespace rankscope::agent {
namespace {

using placement::CpuSet;
using placement::Policy;
using placement::Topology;

std::string visible_gpus(const Topology& topology, const step::TaskHello& hello) {
  if (hello.has_visible_gpus) return hello.visible_gpus;
  std::vector<std::string> all;
  for (std::size_t gpu = 0; gpu < topology.gpus().size(); ++gpu) all.push_back(std::to_string(gpu));
  return os::joined(all, ",");
}

CpuSet step_cpus_of(const Topology& topology, const Assignment& assignment,
                    const std::vector<step::TaskHello>& hellos) {
  CpuSet cpus;
  for (const step::TaskHello& hello : hellos) cpus |= cpus_of_mask(hello.cpu_mask);
  if (assignment.launch.allocated_cores.empty()) return cpus;
  // Without task/affinity or task/cgroup, or with --cpu-bind=none, a mask is the whole machine.
  const CpuSet allocated =
      cpus & topology.cpus_of_abstract_cores(assignment.launch.allocated_cores);
  return cpus.includes(topology.all_cpus()) && !allocated.empty() ? allocated : cpus;
}

// Who decides where the tasks run: "rankscope", "user" or "launcher".
std::string decider(const Assignment& assignment, const std::vector<step::TaskHello>& hellos) {
  const std::string& binder = assignment.ticket.binder;
  const std::string& policy = assignment.settings.bind;
  if (policy != "auto" && policy != "none" && assignment.launch.mode != "batch") return "rankscope";
  if (binder == "user") return "user";
  // Masks that differ may be the user's choice, where nothing tells.
  const bool may_be_users =
      binder == "unknown" && std::ranges::any_of(hellos, [&](const auto& hello) {
        return hello.cpu_mask != hellos[0].cpu_mask;
      });
  return policy == "none" || binder == "inner" || may_be_users ? "launcher" : "rankscope";
}

placement::Plan make_plan(const Topology& topology, const Assignment& assignment,
                          const std::vector<step::TaskHello>& hellos, const CpuSet& cpus,
                          Policy policy) {
  placement::Request request{.cpus = cpus,
                             .tasks = static_cast<int>(hellos.size()),
                             .cpus_per_task = assignment.launch.cpus_per_task,
                             .policy = policy,
                             .gpus = std::vector<int>()};
  for (const step::TaskHello& hello : hellos) {
    request.task_gpus.push_back(
        placement::resolve_gpus(topology, visible_gpus(topology, hello), hello.step_gpus));
    for (const int gpu : request.task_gpus.back()) {
      if (std::ranges::count(*request.gpus, gpu) == 0) request.gpus->push_back(gpu);
    }
  }
  if (std::ranges::count(request.task_gpus, request.task_gpus[0]) == request.tasks) {
    request.task_gpus.clear();
  }
  return placement::plan(topology, request);
}

void order_gpus(const Topology& topology, const step::TaskHello& hello, bool reorders,
                const std::vector<int>& nearest, TaskBinding& task) {
  if (nearest.empty()) return;
  std::string visible = visible_gpus(topology, hello);
  if (reorders) {
    visible = placement::nearest_first(topology, nearest, visible, hello.step_gpus);
    task.orders.variables.push_back("CUDA_VISIBLE_DEVICES=" + visible);
  }
  task.row.nearest_gpu = nearest[0];
  if (const auto ordinal =
          placement::visible_ordinal(topology, nearest[0], visible, hello.step_gpus)) {
    task.orders.variables.push_back("RANKSCOPE_NEAREST_GPU=" + std::to_string(*ordinal));
  }
}

void apply_plan(const Topology& topology, const Assignment& assignment,
                const std::vector<step::TaskHello>& hellos, NodeBinding& binding) {
  const Policy policy = placement::parse_policy(assignment.settings.bind);
  const placement::Plan plan = make_plan(topology, assignment, hellos, binding.step_cpus, policy);
  binding.shared_pool = plan.shared_pool;
  for (std::size_t index = 0; index < hellos.size(); ++index) {
    const placement::TaskPlacement& place = plan.tasks[index];
    TaskBinding& task = binding.tasks[index];
    cpu_set_t mask{};
    place.cpuset.to_mask(mask);
    task.orders.cpu_mask = step::mask_bytes(mask);
    if (place.numa.size() == 1) task.orders.preferred_numa = place.numa.indexes()[0];
    task.row.bound_by = "rankscope";
    order_gpus(topology, hellos[index], policy == Policy::kGpu, place.gpus, task);
  }
}

}  // namespace

CpuSet cpus_of_mask(const std::string& mask) {
  return CpuSet::from_mask(step::mask_from_bytes(mask));
}

NodeBinding bind_tasks(const Topology& topology, const Assignment& assignment,
                       const std::vector<step::TaskHello>& hellos, bool may_move) {
  NodeBinding binding;
  const std::string chosen_by = decider(assignment, hellos);
  for (const step::TaskHello& hello : hellos) {
    const CpuSet given = cpus_of_mask(hello.cpu_mask);
    binding.tasks.push_back({.row = {.task = hello.task,
                                     .cpuset = given.to_string(),
                                     .numa_set = topology.numa_of(given).to_string(),
                                     .bound_by = chosen_by == "user" ? "user" : "launcher",
                                     .launcher_cpuset = given.to_string()}});
  }
  try {
    binding.step_cpus = step_cpus_of(topology, assignment, hellos);
    if (hellos.empty()) return binding;
    if (may_move && chosen_by == "rankscope") {
      apply_plan(topology, assignment, hellos, binding);
      return binding;
    }
    for (std::size_t index = 0; index < hellos.size() && assignment.ticket.binder != "inner";
         ++index) {
      const auto here = make_plan(topology, assignment, {hellos[index]},
                                  cpus_of_mask(hellos[index].cpu_mask), Policy::kNone);
      order_gpus(topology, hellos[index], false, here.tasks[0].gpus, binding.tasks[index]);
    }
  } catch (const std::invalid_argument& error) {
    binding.failure = error.what();
  }
  return binding;
}

}  // namespace rankscope::agent
