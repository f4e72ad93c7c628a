#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/cli/topology/node_view.hpp"

namespace rankscope::cli {
namespace {

using placement::Cpu;
using placement::CpuSet;
using placement::Device;

constexpr std::size_t kCoreRowWidth = 80;

std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string or_none(const CpuSet& set) { return set.empty() ? "none" : set.to_string(); }

std::string core_label(const NodeView& node, const CpuSet& core) {
  std::string label;
  for (const TaskView& task : node.tasks) {
    if (!task.placement.cpuset.intersects(core)) continue;
    if (!label.empty()) return "*";
    label = std::to_string(task.number);
  }
  if (!label.empty()) return label;
  return node.step_cpus.intersects(core) ? "." : "x";
}

std::string core_rows(const NodeView& node, const std::vector<Cpu>& cpus) {
  std::map<int, std::pair<int, CpuSet>> cores;
  for (const Cpu& cpu : cpus) {
    cores[cpu.core].first = cpu.l3;
    cores[cpu.core].second.insert(cpu.os_index);
  }
  const std::size_t width =
      node.tasks.empty() ? 1 : std::to_string(node.tasks.back().number).size();
  std::string rows;
  std::string row = "    [";
  for (auto core = cores.begin(); core != cores.end();) {
    const auto& [l3, threads] = core->second;
    row += fmt::format("{:>{}}", core_label(node, threads), width);
    if (++core == cores.end()) break;
    const bool new_cache = core->second.first != l3;
    if (new_cache) row += "]";
    if (row.size() >= kCoreRowWidth) {
      rows += row + "\n";
      row = new_cache ? "   " : "    ";
    }
    row += new_cache ? " [" : " ";
  }
  return rows + row + "]\n";
}

std::string device_lines(const NodeView& node, int numa, const char* indent) {
  std::string lines;
  for (std::size_t index = 0; index < node.gpus.size(); ++index) {
    const Device& gpu = node.gpus[index];
    if (gpu.numa != numa) continue;
    lines += fmt::format("{}GPU {}  {}{}{}\n", indent, index, gpu.pci,
                         gpu.model.empty() ? "" : "  ", gpu.model);
  }
  for (const Device& nic : node.topology->nics()) {
    if (nic.numa == numa) lines += fmt::format("{}NIC    {}  {}\n", indent, nic.pci, nic.name);
  }
  return lines;
}

std::string hardware(const NodeView& node) {
  std::map<std::pair<int, int>, std::vector<Cpu>> places;
  for (const Cpu& cpu : node.topology->cpus()) places[{cpu.socket, cpu.numa}].push_back(cpu);
  std::string text;
  int previous_socket = -1;
  CpuSet listed;  // A NUMA node can span sockets.
  for (const auto& [place, cpus] : places) {
    const auto [socket, numa] = place;
    if (socket != previous_socket) text += fmt::format("socket {}\n", socket);
    previous_socket = socket;
    CpuSet set;
    for (const Cpu& cpu : cpus) set.insert(cpu.os_index);
    text += fmt::format("  NUMA {}  CPUs {}\n{}", numa, set.to_string(), core_rows(node, cpus));
    if (numa < 0 || listed.contains(numa)) continue;
    listed.insert(numa);
    text += device_lines(node, numa, "    ");
  }
  if (const CpuSet& extra = node.topology->memory_only_numa(); !extra.empty()) {
    text += fmt::format("memory without CPUs: NUMA {}\n", extra.to_string());
  }
  const std::string unplaced = device_lines(node, -1, "  ");
  return unplaced.empty() ? text : text + "near several NUMA nodes\n" + unplaced;
}

std::string task_table(const NodeView& node) {
  std::size_t width = 4;
  for (const TaskView& task : node.tasks) {
    width = std::max(width, task.placement.cpuset.to_string().size());
  }
  const bool recorded = !node.tasks.front().bound_by.empty();
  const auto line = [&](const std::string& number, const std::string& cpus, const std::string& numa,
                        const std::string& gpus, const std::string& bound_by) {
    const std::string text =
        fmt::format("{:>4}  {:<{}}  {:<5} {:<8} {}", number, cpus, width, numa, gpus, bound_by);
    return text.substr(0, text.find_last_not_of(' ') + 1) + "\n";
  };
  std::string table =
      line(recorded ? "rank" : "task", "CPUs", "NUMA", "GPUs", recorded ? "bound by" : "");
  for (const TaskView& task : node.tasks) {
    std::string gpus;
    for (const int gpu : task.placement.gpus)
      gpus += (gpus.empty() ? "" : ",") + std::to_string(gpu);
    table += line(std::to_string(task.number), task.placement.cpuset.to_string(),
                  task.placement.numa.to_string(), gpus.empty() ? "-" : gpus, task.bound_by);
  }
  return table + fmt::format("shared pool: {}\n", or_none(node.shared_pool));
}

}  // namespace

std::string topology_picture(const NodeView& node) {
  const placement::Topology& topology = *node.topology;
  const Cpu& last = topology.cpus().back();
  std::string text =
      fmt::format("{}: {}, {}, {}, {}, {}\n", node.name, counted(last.socket + 1, "socket"),
                  counted(topology.numa_of(topology.all_cpus()).size(), "NUMA node"),
                  counted(last.core + 1, "core"), counted(topology.cpus().size(), "CPU"),
                  counted(node.gpus.size(), "GPU"));
  if (!topology.cpu_model().empty()) text += topology.cpu_model() + "\n";
  text += "\n" + hardware(node);
  text += "\ncores: [one L3 cache]  N task  * several tasks  . free  x not allocated\n";
  return node.tasks.empty() ? text : text + "\n" + task_table(node);
}

}  // namespace rankscope::cli
