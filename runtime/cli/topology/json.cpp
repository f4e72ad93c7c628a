#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "runtime/cli/topology/node_view.hpp"

namespace rankscope::cli {
namespace {

using Json = nlohmann::json;
using placement::Cpu;
using placement::CpuSet;
using placement::Device;

std::string printed(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json cpu_list(const NodeView& node, const char* index_key, const char* numa_key) {
  std::vector<Cpu> cpus = node.topology->cpus();
  std::ranges::sort(cpus, {}, &Cpu::os_index);
  Json list = Json::array();
  for (const Cpu& cpu : cpus) {
    list.push_back({{index_key, cpu.os_index},
                    {"core", cpu.core},
                    {"socket", cpu.socket},
                    {numa_key, cpu.numa}});
  }
  return list;
}

Json node_json(const NodeView& node) {
  Json gpus = Json::array();
  for (const Device& gpu : node.gpus) {
    gpus.push_back(
        {{"pci", gpu.pci}, {"uuid", gpu.uuid}, {"model", gpu.model}, {"numa", gpu.numa}});
  }
  Json nics = Json::array();
  for (const Device& nic : node.topology->nics()) {
    nics.push_back({{"device", nic.name}, {"pci", nic.pci}, {"numa", nic.numa}});
  }
  return {{"hostname", node.name},
          {"step_cpuset", node.step_cpus.to_string()},
          {"shared_pool", node.shared_pool.to_string()},
          {"cpus", cpu_list(node, "os_index", "numa")},
          {"gpus", gpus},
          {"nics", nics}};
}

Json task_json(const NodeView& node, std::size_t node_index, const TaskView& task) {
  Json gpus = Json::array();
  for (const int gpu : task.placement.gpus) gpus.push_back(node.gpus[gpu].pci);
  Json json = {{"task", task.number},
               {"cpuset", task.placement.cpuset.to_string()},
               {"numa", task.placement.numa.indexes()},
               {"gpus", gpus}};
  if (!task.bound_by.empty()) json.update({{"bound_by", task.bound_by}, {"node", node_index}});
  return json;
}

// Kubernetes accepts only lower-case letters, digits, '-' and '.'.
std::string object_name(std::string name) {
  for (char& letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    letter = std::isalnum(byte) != 0 || letter == '.' ? static_cast<char>(std::tolower(byte)) : '-';
  }
  return name;
}

Json zones(const NodeView& node) {
  std::map<int, CpuSet> by_numa;
  for (const Cpu& cpu : node.topology->cpus()) by_numa[cpu.numa].insert(cpu.os_index);
  Json list = Json::array();
  for (const auto& [numa, cpus] : by_numa) {
    const Json resource = {{"name", "cpu"},
                           {"capacity", std::to_string(cpus.size())},
                           {"allocatable", std::to_string((cpus & node.step_cpus).size())},
                           {"available", std::to_string((cpus & node.shared_pool).size())}};
    list.push_back({{"name", "node-" + std::to_string(numa)},
                    {"type", "Node"},
                    {"resources", Json::array({resource})}});
  }
  return list;
}

Json shared_pools(const NodeView& node) {
  std::map<std::pair<int, int>, CpuSet> pools;
  for (const Cpu& cpu : node.topology->cpus()) {
    if (node.shared_pool.contains(cpu.os_index)) pools[{cpu.socket, cpu.numa}].insert(cpu.os_index);
  }
  Json list = Json::array();
  for (const auto& [place, cpus] : pools) {
    list.push_back({{"socket", place.first}, {"node", place.second}, {"cpuset", cpus.to_string()}});
  }
  return list;
}

Json allocations(const NodeView& node, const std::string& run_name) {
  std::map<std::string, Json> by_uid;
  for (const TaskView& task : node.tasks) {
    const std::string name = "task-" + std::to_string(task.number);
    const std::string uid = object_name(run_name).append("-").append(name);
    by_uid[uid] = {{"namespace", "rankscope"},
                   {"name", name},
                   {"uid", uid},
                   {"cpuset", task.placement.cpuset.to_string()}};
  }
  Json list = Json::array();
  for (const auto& [uid, allocation] : by_uid) list.push_back(allocation);
  return list;
}

Json node_report(const NodeView& node, const std::string& run_name) {
  const Json annotations = {
      {"node.koordinator.sh/cpu-topology", Json{{"detail", cpu_list(node, "id", "node")}}.dump()},
      {"node.koordinator.sh/cpu-shared-pools", shared_pools(node).dump()},
      {"node.koordinator.sh/pod-cpu-allocs", allocations(node, run_name).dump()}};
  return {{"apiVersion", "topology.node.k8s.io/v1alpha1"},
          {"kind", "NodeResourceTopology"},
          {"metadata", {{"name", object_name(node.name)}, {"annotations", annotations}}},
          {"topologyPolicies", Json::array({"None"})},
          {"zones", zones(node)}};
}

}  // namespace

std::string topology_json(const std::vector<NodeView>& nodes) {
  Json json = {{"nodes", Json::array()}, {"tasks", Json::array()}};
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    json["nodes"].push_back(node_json(nodes[index]));
    for (const TaskView& task : nodes[index].tasks) {
      json["tasks"].push_back(task_json(nodes[index], index, task));
    }
  }
  return printed(json);
}

std::string topology_koordinator(const std::vector<NodeView>& nodes, const std::string& run_name) {
  Json items = Json::array();
  for (const NodeView& node : nodes) items.push_back(node_report(node, run_name));
  if (items.size() == 1) return printed(items[0]);
  return printed({{"apiVersion", "v1"}, {"kind", "List"}, {"items", items}});
}

}  // namespace rankscope::cli
