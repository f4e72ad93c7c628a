#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "hdf5io/model/profile.hpp"
#include "runtime/cli/command.hpp"
#include "runtime/cli/profile.hpp"
#include "runtime/cli/topology/node_view.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"

namespace rankscope::cli {
namespace {

using placement::CpuSet;
using placement::Device;
using placement::Topology;

constexpr int kMaxTasks = 65536;
constexpr std::size_t kMaxPictures = 4;

struct TopologyOptions {
  std::optional<std::string> file, input, node, bind, cpus, gpus;
  std::optional<int> tasks, cpus_per_task;
  std::string format = "text";
};

// Runs `parse`, and puts `source` in front of any error.
template <typename Parse>
auto from_source(const std::string& source, const Parse& parse) {
  try {
    return parse();
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", source, error.what()));
  }
}

// hwloc crashes on some damaged XML, so a child process tries it first.
std::shared_ptr<const Topology> load(const std::string& xml) {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    close(STDERR_FILENO);
    try {
      Topology::from_xml(xml);
    } catch (const std::exception&) {
      _exit(1);  // The parent meets the same error, and reports it.
    }
    _exit(0);
  }
  int status = 0;
  if (child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status)) {
    throw std::runtime_error("not a topology that hwloc can read: the XML is damaged");
  }
  return std::make_shared<Topology>(Topology::from_xml(xml));
}

NodeView idle_node(std::string name, std::shared_ptr<const Topology> topology) {
  const CpuSet all = topology->all_cpus();
  NodeView node{
      .name = std::move(name), .gpus = topology->gpus(), .step_cpus = all, .shared_pool = all};
  node.topology = std::move(topology);
  return node;
}

NodeView this_machine() {
  NodeView node = idle_node(os::host_name(), std::make_shared<Topology>(Topology::discover()));
  node.shared_pool = node.step_cpus &= CpuSet::of_thread();
  return node;
}

NodeView dumped_machine(const std::string& path) {
  return from_source(path, [&] {
    const std::optional<std::string> xml = os::read_file(path);
    if (!xml) throw std::runtime_error(std::strerror(errno));
    return idle_node(std::filesystem::path(path).stem(), load(*xml));
  });
}

// For each row of /topology/gpus, its index in its node's list.
model::Rows<int> add_recorded_gpus(const model::Profile& profile, std::vector<NodeView>& nodes) {
  model::Rows<int> indexes(0, kNone);
  for (const GpuRow& gpu : profile.gpus) {
    if (gpu.node < 0) {
      indexes.add(kNone);
      continue;
    }
    std::vector<Device>& gpus = nodes[gpu.node].gpus;
    auto device = std::ranges::find(gpus, gpu.pci, &Device::pci);
    if (device == gpus.end()) device = gpus.insert(device, {.pci = gpu.pci, .numa = gpu.numa});
    device->uuid = gpu.uuid;
    device->model = gpu.model;
    indexes.add(static_cast<int>(device - gpus.begin()));
  }
  return indexes;
}

void add_recorded_ranks(const model::Profile& profile, std::vector<NodeView>& nodes) {
  const model::Rows<int> gpu_indexes = add_recorded_gpus(profile, nodes);
  for (int number = 0; profile.ranks.has(number); ++number) {
    const RankRow& rank = profile.ranks[number];
    if (rank.node < 0) continue;
    NodeView& node = nodes[rank.node];
    TaskView task{
        .number = number,
        .placement = {.cpuset = CpuSet::parse(rank.cpuset), .numa = CpuSet::parse(rank.numa_set)},
        .bound_by = rank.bound_by.empty() ? Binder("unknown").text() : rank.bound_by};
    const int gpu = gpu_indexes[rank.nearest_gpu];
    if (gpu >= 0 && gpu < std::ssize(node.gpus)) task.placement.gpus.push_back(gpu);
    node.tasks.push_back(std::move(task));
  }
}

std::vector<NodeView> recorded_nodes(const model::Profile& profile) {
  model::Rows<std::shared_ptr<const Topology>> topologies;
  for (const MachineRow& machine : model::read_rows<MachineRow>(profile.reader)) {
    topologies.add(machine.hwloc_xml.empty() ? nullptr : load(machine.hwloc_xml));
  }
  std::vector<NodeView> nodes;
  for (const NodeRow& row : profile.nodes) {
    if (!topologies[row.machine]) {
      nodes.emplace_back();  // A node that died before it reported.
      continue;
    }
    NodeView& node = nodes.emplace_back(idle_node(row.hostname, topologies[row.machine]));
    node.step_cpus = CpuSet::parse(row.step_cpuset);
    node.shared_pool = CpuSet::parse(row.shared_pool);
  }
  add_recorded_ranks(profile, nodes);
  const auto unknown = std::erase_if(nodes, [](const NodeView& node) { return !node.topology; });
  if (nodes.empty()) throw std::runtime_error("it holds no topology");
  if (unknown > 0) os::print_message(fmt::format("left out {} node(s) with no topology", unknown));
  return nodes;
}

void restrict_cpus(NodeView& node, const std::string& list) {
  const CpuSet cpus = from_source("--cpus", [&] { return CpuSet::parse(list); });
  const CpuSet all = node.topology->all_cpus();
  if (!all.intersects(cpus)) {
    throw std::runtime_error(
        fmt::format("--cpus: {} has CPUs {}, and none of '{}'", node.name, all.to_string(), list));
  }
  if (!all.includes(cpus)) {
    os::print_message(fmt::format("{} has no CPUs {}", node.name, (cpus - all).to_string()));
  }
  node.shared_pool = node.step_cpus = cpus & all;
  node.tasks.clear();
}

void preview(NodeView& node, const TopologyOptions& given) {
  placement::Request request{.cpus = node.step_cpus,
                             .tasks = given.tasks.value_or(0),
                             .cpus_per_task = given.cpus_per_task.value_or(0),
                             .policy = placement::parse_policy(given.bind.value_or("auto"))};
  if (const auto& list = given.gpus) {
    request.gpus = from_source("--gpus", [&] { return CpuSet::parse(*list).indexes(); });
  }
  const placement::Plan plan = placement::plan(*node.topology, request);
  node.shared_pool = plan.shared_pool;
  node.tasks.clear();
  for (const placement::TaskPlacement& task : plan.tasks) {
    node.tasks.push_back({.number = static_cast<int>(node.tasks.size()), .placement = task});
  }
}

void print_pictures(const std::vector<NodeView>& nodes) {
  for (std::size_t index = 0; index < std::min(nodes.size(), kMaxPictures); ++index) {
    fmt::print("{}{}", index == 0 ? "" : "\n", topology_picture(nodes[index]));
  }
  if (nodes.size() <= kMaxPictures) return;
  fmt::print("\n{} more node(s), up to {}: choose one with --node\n", nodes.size() - kMaxPictures,
             nodes.back().name);
}

int show_topology(const TopologyOptions& given) {
  if (given.file && given.input) {
    throw std::runtime_error("give a profile or --input, not both");
  }
  const char* needs_tasks = given.bind            ? "--bind"
                            : given.cpus_per_task ? "--cpus-per-task"
                                                  : "--gpus";
  if ((given.bind || given.cpus_per_task || given.gpus) && !given.tasks) {
    throw std::runtime_error(fmt::format("{} needs --tasks", needs_tasks));
  }
  std::vector<NodeView> nodes;
  std::string run_name = "plan";
  if (const auto& file = given.file) {
    const Reader reader = open_profile(*file);
    const model::Profile profile(reader);
    nodes = from_source(*file, [&] { return recorded_nodes(profile); });
    const RunInfo& run = reader.run();
    run_name = run.job_id.empty() ? "run" : run.job_id + "." + run.step_id;
  } else {
    const auto& input = given.input;
    nodes.push_back(input ? dumped_machine(*input) : this_machine());
  }
  if (const auto& name = given.node) {
    std::erase_if(nodes, [&](const NodeView& node) { return node.name != *name; });
    if (nodes.empty()) throw std::runtime_error(fmt::format("--node: there is no '{}'", *name));
  }
  if (given.tasks) nodes.resize(1);
  for (NodeView& node : nodes) {
    if (const auto& list = given.cpus) restrict_cpus(node, *list);
    if (given.tasks) preview(node, given);
  }

  if (given.format == "text") print_pictures(nodes);
  if (given.format == "json") fmt::print("{}", topology_json(nodes));
  if (given.format == "koordinator") fmt::print("{}", topology_koordinator(nodes, run_name));
  return kExitOk;
}

}  // namespace

void add_topology(CLI::App& parent) {
  const std::vector<std::string> policies{"auto", "numa", "core", "gpu", "none"};
  const std::vector<std::string> formats{"text", "json", "koordinator"};
  auto [app, given] = add_command(
      parent, "topology", "Show a node's hardware and where ranks ran, or preview a binding",
      show_topology);
  add_text(app, "FILE", given.file, "A profile; by default, this machine");
  add_text(app, "--input", given.input, "A dump from 'lstopo --of xml'")->type_name("XML");
  add_text(app, "--node", given.node, "Only this node of the profile")->type_name("NAME");
  add_count(app, "--tasks", given.tasks, "Preview the plan for N tasks on one node", kMaxTasks);
  add_text(app, "--bind", given.bind, "The policy to preview; by default auto")
      ->type_name("POLICY")
      ->check(CLI::IsMember(policies));
  add_text(app, "--cpus", given.cpus, "The allocated CPUs, such as 0-7,16")->type_name("LIST");
  add_count(app, "--cpus-per-task", given.cpus_per_task,
            "Hardware threads for each task; by default an even share", kMaxTasks);
  add_text(app, "--gpus", given.gpus, "The allocated GPUs, by number")->type_name("LIST");
  app.add_option("--format", given.format, "By default text")
      ->type_name("FORMAT")
      ->check(CLI::IsMember(formats));
}

}  // namespace rankscope::cli
