// The CPUs that are still free, and the ways of handing them to tasks. Knows nothing of GPUs.
#pragma once

#include <vector>

#include "runtime/placement/topology.hpp"

namespace rankscope::placement {

// Splits `count` in proportion to `weights`, keeping the least weight per item as large as
// possible. With `limits`, the result may add up to less.
std::vector<int> apportion(int count, const std::vector<int>& weights,
                           const std::vector<int>& limits = {});

// What one task is to get.
struct Demand {
  int units = 1;
  int cpus = 1;
  bool may_grow = false;  // by one unit, where that uses up a cache or NUMA node exactly
};

class CorePool {
 public:
  // What is handed out whole. A core counts even if only some of its threads are in the pool.
  enum class Grain { kCore, kThread };

  struct Unit {
    Cpu first;
    CpuSet cpus;
    bool taken = false;
  };

  CorePool(const Topology& topology, const CpuSet& cpus, Grain grain);

  [[nodiscard]] int size() const { return static_cast<int>(units_.size()); }

  // The units that each of `tasks` can have within `region`; 0 if there are too few. Less than an
  // even split where that keeps tasks inside NUMA nodes or sockets.
  [[nodiscard]] int fair_share(const CpuSet& region, int tasks) const;

  // CPUs for as many of `tasks` as `region` has room for, each as compact as is still possible.
  std::vector<CpuSet> take(const CpuSet& region, int tasks, Demand demand);

  // Adds free units to each task until it has `units`, the nearest first.
  void top_up(std::vector<CpuSet>& tasks, int units);

  // For more tasks than units: they split units, and share CPUs only if those run out too.
  [[nodiscard]] std::vector<CpuSet> crowd(int tasks) const;

 private:
  std::vector<Unit> units_;
};

}  // namespace rankscope::placement
