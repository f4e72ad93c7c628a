// The planner's rules, held against real machines and seeded random ones.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>
#include <sstream>

#include "runtime/placement/planner.hpp"
#include "tests/support/machines/machines.hpp"

namespace rankscope::placement {
namespace {

constexpr Policy kBindingPolicies[] = {Policy::kAuto, Policy::kNuma, Policy::kCore, Policy::kGpu};

// Each rule is a function that says whether a plan keeps it.
class Rules {
 public:
  Rules(const Topology& node, const Request& request)
      : node_(node), request_(request), plan_(plan(node, request)) {
    for (const Cpu& cpu : node.cpus()) by_index_[cpu.os_index] = cpu;
    cores_ = distinct(request.cpus, &Cpu::core).size();
    for (const TaskPlacement& task : plan_.tasks)
      task_cores_.push_back(distinct(task.cpuset, &Cpu::core));
    enough_cpus_ = request.tasks * std::max(1, request.cpus_per_task) <= request.cpus.size();
  }

  // The first rule that the plan breaks, or "".
  [[nodiscard]] std::string broken() const {
    if (!partitions_the_step()) return "tasks and the shared pool make up the step's CPUs";
    if (!overlaps_evenly()) return "tasks overlap only when oversubscribed, and evenly";
    if (!has_its_cpus()) return "each task has its CPUs per task";
    if (!gpus_evenly_loaded()) return "GPUs are evenly loaded";
    if (request_.cpus_per_task > 0) return "";
    if (!whole_balanced_cores()) return "tasks get whole cores, within one of the same number";
    if (request_.policy == Policy::kAuto) {
      return wastes_no_core() ? "" : "no core is wasted, but for a remainder that does not divide";
    }
    if (!compact(&Cpu::numa)) return "tasks stay within a NUMA node where they fit";
    if (!follows_gpus() && !compact(&Cpu::l3)) return "tasks stay within a cache where they fit";
    return neighbours_together() ? "" : "neighbouring tasks are together";
  }

 private:
  [[nodiscard]] CpuSet distinct(const CpuSet& cpus, int Cpu::*level) const {
    CpuSet found;
    for (const int cpu : cpus.indexes()) found.insert(std::max(0, by_index_.at(cpu).*level));
    return found;
  }

  [[nodiscard]] bool follows_gpus() const {
    return !node_.gpus().empty() && request_.policy != Policy::kNuma;
  }

  [[nodiscard]] bool partitions_the_step() const {
    CpuSet given;
    for (const TaskPlacement& task : plan_.tasks) {
      if (task.cpuset.empty() || task.numa != distinct(task.cpuset, &Cpu::numa)) return false;
      given |= task.cpuset;
    }
    return std::ssize(plan_.tasks) == request_.tasks && !given.intersects(plan_.shared_pool) &&
           (given | plan_.shared_pool) == request_.cpus;
  }

  [[nodiscard]] bool overlaps_evenly() const {
    const int most = (request_.tasks + request_.cpus.size() - 1) / request_.cpus.size();
    std::map<int, int> load;
    for (const TaskPlacement& task : plan_.tasks) {
      for (const int cpu : task.cpuset.indexes()) {
        if (++load[cpu] > most) return false;
      }
    }
    return true;
  }

  [[nodiscard]] bool has_its_cpus() const {
    return !enough_cpus_ || std::ranges::all_of(plan_.tasks, [&](const TaskPlacement& task) {
      return task.cpuset.size() >= request_.cpus_per_task;
    });
  }

  [[nodiscard]] bool gpus_evenly_loaded() const {
    if (node_.gpus().empty() || !request_.task_gpus.empty()) return true;
    const std::size_t most = (request_.tasks + node_.gpus().size() - 1) / node_.gpus().size();
    std::map<int, std::size_t> load;
    return std::ranges::all_of(plan_.tasks, [&](const TaskPlacement& task) {
      return !task.gpus.empty() && ++load[task.gpus.front()] <= most;
    });
  }

  [[nodiscard]] bool whole_balanced_cores() const {
    const auto [least, most] = std::ranges::minmax(task_cores_, {}, &CpuSet::size);
    if (request_.tasks > cores_) return most.size() == 1 && plan_.shared_pool.empty();
    return most.size() - least.size() <= 1 &&
           std::ranges::all_of(plan_.tasks, [&](const TaskPlacement& task) {
             return (node_.whole_cores_of(task.cpuset) & request_.cpus) == task.cpuset;
           });
  }

  [[nodiscard]] bool wastes_no_core() const {
    return distinct(plan_.shared_pool, &Cpu::core).size() <= cores_ % request_.tasks;
  }

  // If the groups have room for every task at the plan's size, none spans two. Nearness to GPUs
  // may outweigh that only for tasks too few to have a NUMA node each.
  [[nodiscard]] bool compact(int Cpu::*level) const {
    std::map<std::pair<int, int>, CpuSet> groups;
    for (const int index : request_.cpus.indexes()) {
      const Cpu& cpu = by_index_.at(index);
      groups[{cpu.numa, cpu.*level}].insert(cpu.core);
    }
    const int size = std::ranges::min(task_cores_, {}, &CpuSet::size).size();
    int room = 0;
    for (const auto& [group, cores] : groups) room += cores.size() / size;
    const bool must = level == &Cpu::numa && request_.tasks >= std::ssize(groups);
    if (!must && (room < request_.tasks || follows_gpus())) return true;
    return std::ranges::all_of(plan_.tasks, [&](const TaskPlacement& task) {
      return distinct(task.cpuset, level).size() == 1;
    });
  }

  [[nodiscard]] bool neighbours_together() const {
    if (!request_.task_gpus.empty()) return true;
    std::set<std::string> left_behind;
    for (std::size_t task = 1; task < plan_.tasks.size(); ++task) {
      const CpuSet& before = plan_.tasks[task - 1].numa;
      const CpuSet& now = plan_.tasks[task].numa;
      if (before != now && before.size() == 1 && now.size() == 1)
        left_behind.insert(before.to_string());
      if (left_behind.contains(now.to_string())) return false;
    }
    return true;
  }

  const Topology& node_;
  const Request& request_;
  Plan plan_;
  std::map<int, Cpu> by_index_;
  std::vector<CpuSet> task_cores_;
  int cores_ = 0;
  bool enough_cpus_ = false;
};

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  int from(int least, int most) { return least + static_cast<int>(engine_() % (most - least + 1)); }
  bool one_in(int sides) { return from(1, sides) == 1; }

 private:
  std::mt19937 engine_;
};

test::Machine random_machine(Dice& dice) {
  test::Machine machine{.sockets = dice.from(1, 3),
                        .numa_per_socket = dice.from(1, 3),
                        .caches_per_numa = dice.from(1, 3),
                        .cores_per_cache = {dice.from(1, 5), dice.from(1, 5)},
                        .threads = 1 << dice.from(0, 2),
                        .threads_adjacent = dice.one_in(2),
                        .cpu_stride = dice.from(1, 2),
                        .numa_stride = dice.from(1, 3),
                        .memory_only_nodes = dice.one_in(3)};
  for (int gpus = dice.one_in(2) ? 0 : dice.from(1, 6); gpus > 0; --gpus) {
    machine.gpu_places.push_back(dice.from(0, machine.sockets * machine.numa_per_socket - 1));
  }
  return machine;
}

Request random_request(Dice& dice, const Topology& node) {
  Request request{.policy = kBindingPolicies[dice.from(0, 3)]};
  const int kept = dice.from(1, 4);
  for (const Cpu& cpu : node.cpus()) {
    if (dice.from(1, 4) <= kept || request.cpus.empty()) request.cpus.insert(cpu.os_index);
  }
  if (dice.one_in(2)) request.cpus = node.whole_cores_of(request.cpus);
  request.tasks = dice.from(1, dice.one_in(3) ? 2 * request.cpus.size() : 8);
  if (dice.one_in(3)) request.cpus_per_task = dice.from(1, 8);
  if (node.gpus().empty() || !dice.one_in(3)) return request;
  for (int task = 0; task < request.tasks; ++task) {
    request.task_gpus.push_back({dice.from(0, static_cast<int>(node.gpus().size()) - 1)});
  }
  return request;
}

TEST(Rules, HoldOnRandomMachinesAndAllocations) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Topology node = random_machine(dice).topology();
    for (int round = 0; round < 10; ++round) {
      const Request request = random_request(dice, node);
      EXPECT_EQ(Rules(node, request).broken(), "") << "seed " << seed << ", round " << round;
    }
  }
}

// Nodes shaped like those of real clusters, and any dumps that RANKSCOPE_TEST_TOPOLOGIES holds.
std::map<std::string, Topology> cluster_nodes() {
  const std::map<std::string, test::Machine> shapes{
      {"four threads a core",
       {.cores_per_cache = {10},
        .threads = 4,
        .threads_adjacent = true,
        .numa_stride = 8,
        .gpu_places = {0, 0, 1, 1}}},
      {"both GPUs on one socket", {.cores_per_cache = {18}, .gpu_places = {0, 0}}},
      {"GPUs out of NUMA order",
       {.sockets = 1,
        .numa_per_socket = 4,
        .caches_per_numa = 2,
        .gpu_places = {3, 3, 1, 1, 0, 0, 2, 2}}},
      {"fewer GPUs than NUMA nodes",
       {.numa_per_socket = 4,
        .caches_per_numa = 2,
        .cores_per_cache = {3},
        .gpu_places = {1, 2, 5, 7}}},
      {"high-bandwidth memory",
       {.sockets = 1,
        .numa_per_socket = 4,
        .cores_per_cache = {6, 6, 4, 4},
        .threads = 4,
        .memory_only_nodes = true}}};
  std::map<std::string, Topology> nodes;
  for (const auto& [name, machine] : shapes) nodes.emplace(name, machine.topology());
  const char* folder = std::getenv("RANKSCOPE_TEST_TOPOLOGIES");
  if (folder == nullptr) return nodes;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".xml") continue;
    std::ostringstream xml;
    xml << std::ifstream(file.path()).rdbuf();
    nodes.emplace(file.path().filename(), Topology::from_xml(xml.str()));
  }
  return nodes;
}

TEST(ClusterNodes, RulesHoldFromOneTaskToTwiceTheCores) {
  for (const auto& [name, node] : cluster_nodes()) {
    for (int tasks = 1; tasks <= 2 * (node.cpus().back().core + 1); ++tasks) {
      for (const Policy policy : kBindingPolicies) {
        const Request request{.cpus = node.all_cpus(), .tasks = tasks, .policy = policy};
        EXPECT_EQ(Rules(node, request).broken(), "") << name << ", " << tasks << " tasks";
      }
    }
  }
}

TEST(ClusterNodes, WithoutGpusAutoOnlyAddsToWhatNumaGives) {
  for (const auto& [name, node] : cluster_nodes()) {
    for (int tasks = 1; tasks <= node.cpus().back().core; ++tasks) {
      const Request request{.cpus = node.all_cpus(), .tasks = tasks, .gpus = std::vector<int>()};
      Request compact = request;
      compact.policy = Policy::kNuma;
      const Plan wide = plan(node, request);
      const Plan narrow = plan(node, compact);
      for (int task = 0; task < tasks; ++task) {
        EXPECT_TRUE(wide.tasks[task].cpuset.includes(narrow.tasks[task].cpuset)) << name;
      }
    }
  }
}

TEST(ClusterNodes, EachTaskHasItsOwnGpuAndCpusLocalToIt) {
  for (const auto& [name, node] : cluster_nodes()) {
    const int tasks = static_cast<int>(node.gpus().size());
    if (tasks == 0) continue;
    const Plan result = plan(node, {.cpus = node.all_cpus(), .tasks = tasks});
    const Plan strict =
        plan(node, {.cpus = node.all_cpus(), .tasks = tasks, .policy = Policy::kGpu});
    for (int task = 0; task < tasks; ++task) {
      EXPECT_EQ(result.tasks[task].gpus, std::vector<int>{task}) << name;
      EXPECT_TRUE(node.gpus()[task].local_cpus.includes(strict.tasks[task].cpuset)) << name;
      EXPECT_TRUE(result.tasks[task].cpuset.includes(strict.tasks[task].cpuset)) << name;
    }
  }
}

TEST(ClusterNodes, HighBandwidthMemoryIsNoTasksHome) {
  for (const auto& [name, node] : cluster_nodes()) {
    if (name != "high-bandwidth memory" && name != "knl-snc4-flat-hwloc1.xml") continue;
    EXPECT_EQ(node.numa_of(node.all_cpus()).to_string(), "0-3") << name;
    EXPECT_EQ(node.memory_only_numa().to_string(), "4-7") << name;
  }
}

}  // namespace
}  // namespace rankscope::placement
