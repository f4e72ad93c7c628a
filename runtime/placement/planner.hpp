// Decides where each task of a node runs. Pure: nothing here reads or changes the machine.
// A GPU is an index into Topology::gpus() throughout.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/placement/topology.hpp"

namespace rankscope::placement {

enum class Policy { kAuto, kNuma, kCore, kGpu, kNone };

// "auto", "numa", "core", "gpu" or "none". Throws std::invalid_argument.
Policy parse_policy(std::string_view name);

struct Request {
  CpuSet cpus;  // the step's, on this node
  int tasks = 1;
  // Hardware threads, rounded up to whole cores where there are enough. 0 shares out all of `cpus`:
  // pass that unless the user chose a number.
  int cpus_per_task = 0;
  Policy policy = Policy::kAuto;
  std::optional<std::vector<int>> gpus;     // the step's; by default the node's
  std::vector<std::vector<int>> task_gpus;  // what the launcher gave each task; or empty
};

struct TaskPlacement {
  CpuSet cpuset;
  CpuSet numa;
  std::vector<int> gpus;  // nearest first
};

struct Plan {
  std::vector<TaskPlacement> tasks;
  CpuSet shared_pool;  // the request's CPUs that no task got
};

// Throws std::invalid_argument if there is no task, or the node has none of the CPUs or lacks a
// GPU.
Plan plan(const Topology& topology, const Request& request);

// The GPUs of a list such as CUDA_VISIBLE_DEVICES (ordinals, UUIDs or their beginnings), leaving
// out entries that name none. Pass SLURM_STEP_GPUS too where it is set: in a device cgroup,
// ordinals count only the step's own GPUs.
std::vector<int> resolve_gpus(const Topology& topology, std::string_view visible,
                              std::string_view step_gpus = {});

// `visible` with the entries for `nearest` moved to the front. Every entry is kept as it was spelt.
std::string nearest_first(const Topology& topology, const std::vector<int>& nearest,
                          std::string_view visible, std::string_view step_gpus = {});

// The device number by which a task that sees `visible` reaches a GPU, if it can.
std::optional<int> visible_ordinal(const Topology& topology, int gpu, std::string_view visible,
                                   std::string_view step_gpus = {});

}  // namespace rankscope::placement
