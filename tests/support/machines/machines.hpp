// Made-up nodes, as hwloc XML, for tests and benchmarks of placement.
#pragma once

#include <string>
#include <vector>

#include "runtime/placement/topology.hpp"

namespace rankscope::test {

struct Machine {
  int sockets = 2;
  int numa_per_socket = 1;
  int caches_per_numa = 1;
  std::vector<int> cores_per_cache = {4};  // repeats, so that caches can differ
  int threads = 2;
  bool threads_adjacent = false;  // else a core's threads are numbered far apart, as on x86
  int cpu_stride = 1;             // above 1, OS numbers have gaps
  int numa_stride = 1;
  bool memory_only_nodes = false;
  std::vector<int> gpu_places;  // in PCI order, the position of each one's NUMA node

  [[nodiscard]] std::string xml() const;
  [[nodiscard]] placement::Topology topology() const {
    return placement::Topology::from_xml(xml());
  }
};

}  // namespace rankscope::test
