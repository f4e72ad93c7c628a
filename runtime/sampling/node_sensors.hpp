// The metrics of a node as a whole: CPUs, NUMA memory, network, InfiniBand and energy.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drain/recording.hpp"
#include "runtime/sampling/kernel_file.hpp"
#include "runtime/sampling/metric.hpp"

namespace rankscope::sampling {

// Turns a hardware count, which may wrap or be reset, into one that starts at 0 and only grows.
class SteadyCounter {
 public:
  // With no `range`, a count that fell was reset.
  explicit SteadyCounter(std::int64_t range = 0) : range_(range) {}
  std::int64_t advance(std::int64_t raw);

 private:
  std::int64_t range_;
  std::int64_t total_ = 0;
  std::optional<std::int64_t> previous_;
};

class NodeSensors {
 public:
  // `root` holds proc/ and sys/.
  NodeSensors(drain::Recording& recording, const std::vector<int>& step_cpus,
              const std::filesystem::path& root = "/");

  void sample(std::int64_t time_ns);

 private:
  struct CpuTicks {
    std::int64_t busy = 0, idle = 0;
  };
  struct Cpu {
    int row = kNone;
    std::optional<CpuTicks> previous;
  };
  struct NumaNode {
    KernelFile meminfo;
    int used_name, cached_name;
  };
  struct Interface {
    int received_name, sent_name;
    SteadyCounter received{}, sent{};
  };
  struct CounterFile {
    KernelFile file;
    int name;
    double scale;
    SteadyCounter counter;
  };

  void find_numa_nodes(const std::filesystem::path& root);
  void find_interfaces(const std::filesystem::path& root);
  void find_infiniband_ports(const std::filesystem::path& root);
  void find_energy_zones(const std::filesystem::path& root);
  void add_counter(const std::filesystem::path& path, const NameRow& name, double scale,
                   std::int64_t range = 0);

  void sample_cpus(std::int64_t time_ns);
  void sample_memory(std::int64_t time_ns);
  void sample_network(std::int64_t time_ns);
  void add(std::int64_t time_ns, int name, double value);

  drain::Recording& recording_;
  KernelFile cpu_times_, network_totals_;
  std::map<std::int64_t, Cpu> cpus_;  // by OS index
  std::vector<NumaNode> numa_nodes_;
  std::map<std::string, Interface, std::less<>> interfaces_;
  std::vector<CounterFile> counter_files_;
};

}  // namespace rankscope::sampling
