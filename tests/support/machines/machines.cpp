#include "tests/support/machines/machines.hpp"

#include <fmt/format.h>

namespace rankscope::test {
namespace {

using placement::CpuSet;

std::string hwloc_mask(const CpuSet& set) {
  std::vector<unsigned> words(set.empty() ? 1 : set.indexes().back() / 32 + 1);
  for (const int index : set.indexes()) words[index / 32] |= 1U << (index % 32);
  std::string mask;
  for (const unsigned word : words) mask.insert(0, fmt::format(",0x{:08x}", word));
  return mask.substr(1);
}

// The children of an object that is being written.
struct Contents {
  CpuSet cpus;
  CpuSet nodes;
  std::string xml;

  void add(const std::string& attributes, const Contents& child) {
    cpus |= child.cpus;
    nodes |= child.nodes;
    xml += fmt::format(
        "<object {0} cpuset=\"{1}\" complete_cpuset=\"{1}\" nodeset=\"{2}\" "
        "complete_nodeset=\"{2}\">\n{3}</object>\n",
        attributes, hwloc_mask(child.cpus), hwloc_mask(child.nodes), child.xml);
  }
};

// Listed by two back ends, as on a real node.
std::string gpu_xml(int index) {
  return fmt::format(
      R"(<object type="PCIDev" pci_busid="0000:{0:02x}:00.0" pci_type="0302 [10de:1db1] [10de:1212] a1">
<object type="OSDev" name="cuda{1}" osdev_type="5">
<info name="Backend" value="CUDA"/>
<info name="GPUModel" value="Test GPU"/>
</object>
<object type="OSDev" name="nvml{1}" osdev_type="1">
<info name="Backend" value="NVML"/>
<info name="NVIDIAUUID" value="GPU-a{1}f0-1234"/>
</object>
</object>
)",
      index + 16, index);
}

class Writer {
 public:
  explicit Writer(const Machine& machine)
      : machine_(machine), places_(machine.sockets * machine.numa_per_socket) {
    for (int cache = 0; cache < places_ * machine.caches_per_numa; ++cache) {
      all_cores_ += cores_in(cache);
    }
  }

  std::string write() {
    Contents sockets;
    for (int socket = 0; socket < machine_.sockets; ++socket) {
      Contents groups;
      for (int numa = 0; numa < machine_.numa_per_socket; ++numa) {
        groups.add(R"(type="Group")", group(socket * machine_.numa_per_socket + numa));
      }
      sockets.add(fmt::format(R"(type="Package" os_index="{}")", socket), groups);
    }
    Contents root;
    root.add(R"(type="Machine" os_index="0")", sockets);
    return "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n" + root.xml + "</topology>\n";
  }

 private:
  [[nodiscard]] int cores_in(int cache) const {
    return machine_.cores_per_cache[cache % machine_.cores_per_cache.size()];
  }

  Contents core(const CpuSet& nodes) {
    Contents threads;
    for (int thread = 0; thread < machine_.threads; ++thread) {
      const int position = machine_.threads_adjacent ? next_core_ * machine_.threads + thread
                                                     : thread * all_cores_ + next_core_;
      Contents cpu{.nodes = nodes};
      cpu.cpus.insert(position * machine_.cpu_stride);
      threads.add(fmt::format(R"(type="PU" os_index="{}")", position * machine_.cpu_stride), cpu);
    }
    ++next_core_;
    return threads;
  }

  Contents group(int place) {
    CpuSet nodes;
    nodes.insert(place * machine_.numa_stride);
    if (machine_.memory_only_nodes) nodes.insert((places_ + place) * machine_.numa_stride);
    Contents contents;
    for (int cache = 0; cache < machine_.caches_per_numa; ++cache) {
      Contents cores;
      for (int left = cores_in(place * machine_.caches_per_numa + cache); left > 0; --left) {
        cores.add(R"(type="Core")", core(nodes));
      }
      contents.add(R"(type="L3Cache" cache_size="1048576" depth="3" cache_type="0")", cores);
    }
    for (const int node : nodes.indexes()) {
      Contents memory{.cpus = contents.cpus};
      memory.nodes.insert(node);
      contents.add(fmt::format(R"(type="NUMANode" os_index="{}" local_memory="1073741824")", node),
                   memory);
    }
    for (int gpu = 0; gpu < std::ssize(machine_.gpu_places); ++gpu) {
      if (machine_.gpu_places[gpu] == place) contents.xml += gpu_xml(gpu);
    }
    return contents;
  }

  const Machine& machine_;
  int places_;
  int all_cores_ = 0;
  int next_core_ = 0;
};

}  // namespace

std::string Machine::xml() const { return Writer(*this).write(); }

}  // namespace rankscope::test
