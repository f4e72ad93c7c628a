#include "runtime/sampling/node_sensors.hpp"

#include <algorithm>
#include <array>

namespace rankscope::sampling {
namespace {

namespace fs = std::filesystem;

constexpr MetricType kCpuUtilization = gauge("cpu.utilization", "percent");
constexpr MetricType kMemoryUsed = gauge("node.memory_used", "bytes");
constexpr MetricType kMemoryCached = gauge("node.memory_cached", "bytes");
constexpr MetricType kNetworkReceived = counter("node.network_received", "bytes");
constexpr MetricType kNetworkSent = counter("node.network_sent", "bytes");
constexpr MetricType kInfinibandReceived = counter("node.infiniband_received", "bytes");
constexpr MetricType kInfinibandSent = counter("node.infiniband_sent", "bytes");
constexpr MetricType kEnergy = counter("node.energy", "joules");

// Calls visit(name, columns) for each line of /proc/net/dev but the headings.
template <typename Visit>
void for_each_interface(KernelFile& totals, Visit visit) {
  for (std::string_view text = totals.read().value_or(""); !text.empty();) {
    const std::string_view line = take_line(text);
    const std::size_t colon = line.rfind(':');
    if (colon == std::string_view::npos) continue;
    std::string_view heading = line.substr(0, colon);
    visit(take_word(heading), line.substr(colon + 1));
  }
}

}  // namespace

std::int64_t SteadyCounter::advance(std::int64_t raw) {
  const std::int64_t previous = previous_.value_or(raw);
  total_ += raw >= previous ? raw - previous : raw + std::max<std::int64_t>(range_ - previous, 0);
  previous_ = raw;
  return total_;
}

NodeSensors::NodeSensors(drain::Recording& recording, const std::vector<int>& step_cpus,
                         const fs::path& root)
    : recording_(recording),
      cpu_times_(root / "proc/stat"),
      network_totals_(root / "proc/net/dev", KernelFile::Shape::kList) {
  int row = 0;
  for (const CpuRow& cpu : recording.catalog().node.cpus) {
    if (std::ranges::count(step_cpus, cpu.os_index) > 0) cpus_[cpu.os_index].row = row;
    ++row;
  }
  find_numa_nodes(root);
  find_interfaces(root);
  find_infiniband_ports(root);
  find_energy_zones(root);
}

void NodeSensors::find_numa_nodes(const fs::path& root) {
  const auto add_node = [&](const fs::path& path, const std::string& number) {
    KernelFile meminfo(path);
    if (number_after(meminfo.read().value_or(""), "MemTotal:").value_or(0) == 0) return;
    numa_nodes_.push_back({std::move(meminfo), recording_.name(kMemoryUsed.name("numa" + number)),
                           recording_.name(kMemoryCached.name("numa" + number))});
  };
  for (const fs::path& folder : list_paths(root / "sys/devices/system/node")) {
    const std::string name = folder.filename();
    if (name.starts_with("node")) add_node(folder / "meminfo", name.substr(4));
  }
  if (numa_nodes_.empty()) add_node(root / "proc/meminfo", "0");  // a kernel without NUMA
}

// Bonds, bridges and VLANs repeat the bytes of the hardware beneath them, so they count only where
// no hardware is in sight, as in a container.
void NodeSensors::find_interfaces(const fs::path& root) {
  std::vector<std::string> hardware;
  std::vector<std::string> others;
  for_each_interface(network_totals_, [&](std::string_view name, std::string_view /*columns*/) {
    std::error_code error;
    const bool has_device = fs::exists(root / "sys/class/net" / name / "device", error);
    if (name != "lo") (has_device ? hardware : others).emplace_back(name);
  });
  for (const std::string& name : hardware.empty() ? others : hardware) {
    interfaces_.emplace(name, Interface{recording_.name(kNetworkReceived.name(name)),
                                        recording_.name(kNetworkSent.name(name))});
  }
}

void NodeSensors::find_infiniband_ports(const fs::path& root) {
  constexpr double kBytesPerWord = 4;
  for (const fs::path& device : list_paths(root / "sys/class/infiniband")) {
    for (const fs::path& port : list_paths(device / "ports")) {
      // Each read is a command to the adapter's firmware: spare the ports that are down.
      if (KernelFile(port / "state").read_line().ends_with("DOWN")) continue;
      const std::string part = device.filename().string() + ":" + port.filename().string();
      add_counter(port / "counters/port_rcv_data", kInfinibandReceived.name(part), kBytesPerWord);
      add_counter(port / "counters/port_xmit_data", kInfinibandSent.name(part), kBytesPerWord);
    }
  }
}

void NodeSensors::find_energy_zones(const fs::path& root) {
  constexpr double kJoulesPerMicrojoule = 1e-6;
  for (const fs::path& zone : list_paths(root / "sys/class/powercap")) {
    // AMD's zones have this name too. The intel-rapl-mmio zones repeat them.
    const std::string id = zone.filename();
    if (!id.starts_with("intel-rapl:")) continue;
    std::string part = KernelFile(zone / "name").read_line();
    if (id.find(':') != id.rfind(':')) {
      const fs::path package = zone.parent_path() / id.substr(0, id.rfind(':'));
      part.insert(0, KernelFile(package / "name").read_line() + "/");
    }
    add_counter(zone / "energy_uj", kEnergy.name(part), kJoulesPerMicrojoule,
                KernelFile(zone / "max_energy_range_uj").read_number().value_or(0));
  }
  add_counter(root / "sys/cray/pm_counters/energy", kEnergy.name("node"), 1);
}

void NodeSensors::add_counter(const fs::path& path, const NameRow& name, double scale,
                              std::int64_t range) {
  KernelFile file(path);
  if (!file.read_number()) return;
  counter_files_.push_back({std::move(file), recording_.name(name), scale, SteadyCounter(range)});
}

void NodeSensors::sample(std::int64_t time_ns) {
  sample_cpus(time_ns);
  sample_memory(time_ns);
  sample_network(time_ns);
  for (CounterFile& source : counter_files_) {
    if (const auto raw = source.file.read_number()) {
      add(time_ns, source.name, static_cast<double>(source.counter.advance(*raw)) * source.scale);
    }
  }
}

void NodeSensors::sample_cpus(std::int64_t time_ns) {
  if (cpus_.empty()) return;
  std::optional<int> name;
  std::string_view text = cpu_times_.read().value_or("");
  take_line(text);  // the sum over all CPUs
  while (text.starts_with("cpu")) {
    std::string_view line = take_line(text).substr(3);
    const auto found = cpus_.find(take_number(line).value_or(-1));
    if (found == cpus_.end()) continue;
    std::array<std::int64_t, 8> columns{};
    for (std::int64_t& column : columns) column = take_number(line).value_or(0);
    const auto [user, nice, system, idle, io_wait, irq, soft_irq, stolen] = columns;
    const CpuTicks now{user + nice + system + irq + soft_irq + stolen, idle + io_wait};

    Cpu& cpu = found->second;
    const CpuTicks before = cpu.previous.value_or(now);
    const std::int64_t busy = std::max<std::int64_t>(now.busy - before.busy, 0);
    const std::int64_t ticks = busy + std::max<std::int64_t>(now.idle - before.idle, 0);
    cpu.previous = now;
    if (ticks == 0) continue;
    if (!name) name = recording_.name(kCpuUtilization.name());
    recording_.add({.time_ns = time_ns,
                    .value = 100.0 * static_cast<double>(busy) / static_cast<double>(ticks),
                    .name = *name,
                    .cpu = cpu.row});
  }
}

void NodeSensors::sample_memory(std::int64_t time_ns) {
  constexpr double kBytesPerKib = 1024;
  for (NumaNode& node : numa_nodes_) {
    const std::string_view text = node.meminfo.read().value_or("");
    const auto total = number_after(text, "MemTotal:");
    const auto unused = number_after(text, "MemFree:");
    const auto active = number_after(text, "Active(file):");
    const auto inactive = number_after(text, "Inactive(file):");
    if (!total || !unused || !active || !inactive) continue;
    const std::int64_t cached = *active + *inactive;
    add(time_ns, node.used_name, static_cast<double>(*total - *unused - cached) * kBytesPerKib);
    add(time_ns, node.cached_name, static_cast<double>(cached) * kBytesPerKib);
  }
}

void NodeSensors::sample_network(std::int64_t time_ns) {
  if (interfaces_.empty()) return;
  for_each_interface(network_totals_, [&](std::string_view name, std::string_view columns) {
    const auto found = interfaces_.find(name);
    if (found == interfaces_.end()) return;
    const auto received = take_number(columns);
    skip_words(columns, 7);
    const auto sent = take_number(columns);
    if (!received || !sent) return;
    Interface& link = found->second;
    add(time_ns, link.received_name, static_cast<double>(link.received.advance(*received)));
    add(time_ns, link.sent_name, static_cast<double>(link.sent.advance(*sent)));
  });
}

void NodeSensors::add(std::int64_t time_ns, int name, double value) {
  recording_.add({.time_ns = time_ns, .value = value, .name = name});
}

}  // namespace rankscope::sampling
