// One node's hardware as plain values, read with hwloc.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/placement/cpu_set.hpp"

struct hwloc_topology;

namespace rankscope::placement {

// A hardware thread.
struct Cpu {
  int os_index = 0;
  int core = 0;    // counted from 0 over the whole node
  int socket = 0;  // counted from 0
  int numa = -1;   // OS index of its ordinary memory
  int l3 = -1;     // counted from 0
};

// A GPU or a network interface.
struct Device {
  std::string pci;    // "0004:04:00.0"
  std::string name;   // a network interface's, such as "mlx5_0"
  std::string model;  // "" if unknown
  std::string uuid;   // a GPU's; "" if unknown
  int numa = -1;      // -1 if it is equally near to several
  CpuSet local_cpus;
};

class Topology {
 public:
  // The whole of this node, whatever the caller is confined to. No GPU runtime is loaded.
  // Both change the environment for a moment: call them before other threads may read it.
  // Both throw std::runtime_error.
  static Topology discover();
  static Topology from_xml(const std::string& xml);

  // hwloc XML that is the same for identical nodes: no host name, serial number, address or UUID,
  // and memory sizes rounded.
  [[nodiscard]] const std::string& to_xml() const { return xml_; }

  // In hardware order: the threads of a core, and the cores of a socket, are adjacent.
  [[nodiscard]] const std::vector<Cpu>& cpus() const { return cpus_; }
  // By PCI address, NVIDIA's first, so that the index is the usual device ordinal.
  [[nodiscard]] const std::vector<Device>& gpus() const { return gpus_; }
  [[nodiscard]] const std::vector<Device>& nics() const { return nics_; }
  [[nodiscard]] const std::string& cpu_model() const { return cpu_model_; }
  // NUMA nodes that are no CPU's ordinary memory, such as high-bandwidth or CXL memory.
  [[nodiscard]] const CpuSet& memory_only_numa() const { return memory_only_numa_; }

  [[nodiscard]] CpuSet all_cpus() const;
  [[nodiscard]] CpuSet numa_of(const CpuSet& cpus) const;
  // `cpus` and the other threads of their cores.
  [[nodiscard]] CpuSet whole_cores_of(const CpuSet& cpus) const;
  [[nodiscard]] CpuSet whole_sockets_of(const CpuSet& cpus) const;
  // Slurm numbers cores in hardware order. As in Slurm, numbers wrap around on a node that is
  // configured with more cores than it has.
  [[nodiscard]] CpuSet cpus_of_abstract_cores(std::string_view list) const;

 private:
  explicit Topology(hwloc_topology* loaded);
  [[nodiscard]] CpuSet widened(const CpuSet& cpus, int Cpu::*level) const;

  std::vector<Cpu> cpus_;
  std::vector<Device> gpus_;
  std::vector<Device> nics_;
  std::string cpu_model_;
  CpuSet memory_only_numa_;
  std::string xml_;
};

// hwloc's exported XML, one element a line, less everything that differs between identical nodes.
std::string portable_xml(std::string_view exported);

// A saved topology as the parser of hwloc 2 wants it. It must hold a whole <topology> element.
std::string readable_xml(std::string_view saved);

}  // namespace rankscope::placement
