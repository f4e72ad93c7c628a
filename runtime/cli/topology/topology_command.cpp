#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <rankscope/reader.hpp>

#include "runtime/cli/command.hpp"
#include "runtime/cli/profile.hpp"
#include "runtime/cli/topology/node_view.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {
namespace {

using placement::CpuSet;
using placement::Device;
using placement::Topology;

constexpr int kMaxTasks = 65536;
constexpr std::size_t kMaxPictures = 4;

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
std::vector<int> add_recorded_gpus(const Reader& reader, std::vector<NodeView>& nodes) {
  const Table table = reader.read("topology/gpus");
  std::vector<int> indexes(table.rows(), -1);
  for (std::size_t row = 0; row < table.rows(); ++row) {
    if (table.int32("node")[row] < 0) continue;
    std::vector<Device>& gpus = nodes[table.int32("node")[row]].gpus;
    const std::string& pci = table.text("pci")[row];
    indexes[row] = static_cast<int>(std::ranges::find(gpus, pci, &Device::pci) - gpus.begin());
    if (indexes[row] == std::ssize(gpus))
      gpus.push_back({.pci = pci, .numa = table.int32("numa")[row]});
    gpus[indexes[row]].uuid = table.text("uuid")[row];
    gpus[indexes[row]].model = table.text("model")[row];
  }
  return indexes;
}

void add_recorded_ranks(const Reader& reader, std::vector<NodeView>& nodes) {
  const std::vector<int> gpu_indexes = add_recorded_gpus(reader, nodes);
  const Table ranks = reader.read("ranks");
  for (std::size_t rank = 0; rank < ranks.rows(); ++rank) {
    if (ranks.int32("node")[rank] < 0) continue;
    NodeView& node = nodes[ranks.int32("node")[rank]];
    const std::string& bound_by = ranks.text("bound_by")[rank];
    TaskView task{.number = static_cast<int>(rank),
                  .placement = {.cpuset = CpuSet::parse(ranks.text("cpuset")[rank]),
                                .numa = CpuSet::parse(ranks.text("numa_set")[rank])},
                  .bound_by = bound_by.empty() ? "unknown" : bound_by};
    const int row = ranks.int32("nearest_gpu")[rank];
    if (row >= 0 && gpu_indexes[row] >= 0 && gpu_indexes[row] < std::ssize(node.gpus)) {
      task.placement.gpus.push_back(gpu_indexes[row]);
    }
    node.tasks.push_back(std::move(task));
  }
}

std::vector<NodeView> recorded_nodes(const Reader& reader) {
  const Table machines = reader.read("machines");
  const Table table = reader.read("nodes");
  std::vector<std::shared_ptr<const Topology>> topologies;
  for (const std::string& xml : machines.text("hwloc_xml")) {
    topologies.push_back(xml.empty() ? nullptr : load(xml));
  }
  std::vector<NodeView> nodes;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const int machine = table.int32("machine")[row];
    if (machine < 0 || !topologies[machine]) {
      nodes.emplace_back();  // A node that died before it reported.
      continue;
    }
    NodeView& node =
        nodes.emplace_back(idle_node(table.text("hostname")[row], topologies[machine]));
    node.step_cpus = CpuSet::parse(table.text("step_cpuset")[row]);
    node.shared_pool = CpuSet::parse(table.text("shared_pool")[row]);
  }
  add_recorded_ranks(reader, nodes);
  const auto unknown = std::erase_if(nodes, [](const NodeView& node) { return !node.topology; });
  if (nodes.empty()) throw std::runtime_error("it holds no topology");
  if (unknown > 0) fmt::print(stderr, "rankscope: left out {} node(s) with no topology\n", unknown);
  return nodes;
}

int count_option(const Arguments& arguments, const std::string& name) {
  if (!arguments.has(name)) return 0;
  const std::string text = arguments.get(name).value_or("");
  const int count = os::to_integer<int>(text).value_or(0);
  if (count >= 1 && count <= kMaxTasks) return count;
  throw std::runtime_error(fmt::format("{} takes 1 to {}, not '{}'", name, kMaxTasks, text));
}

void restrict_cpus(NodeView& node, const std::string& list) {
  const CpuSet cpus = from_source("--cpus", [&] { return CpuSet::parse(list); });
  const CpuSet all = node.topology->all_cpus();
  if (!all.intersects(cpus)) {
    throw std::runtime_error(
        fmt::format("--cpus: {} has CPUs {}, and none of '{}'", node.name, all.to_string(), list));
  }
  if (!all.includes(cpus)) {
    fmt::print(stderr, "rankscope: {} has no CPUs {}\n", node.name, (cpus - all).to_string());
  }
  node.shared_pool = node.step_cpus = cpus & all;
  node.tasks.clear();
}

void preview(NodeView& node, const Arguments& arguments) {
  placement::Request request{
      .cpus = node.step_cpus,
      .tasks = count_option(arguments, "--tasks"),
      .cpus_per_task = count_option(arguments, "--cpus-per-task"),
      .policy = placement::parse_policy(arguments.get("--bind").value_or("auto"))};
  if (const auto list = arguments.get("--gpus")) {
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

int show_topology(const Arguments& arguments) {
  if (arguments.has("FILE") && arguments.has("--input")) {
    throw std::runtime_error("give a profile or --input, not both");
  }
  for (const char* option : {"--bind", "--cpus-per-task", "--gpus"}) {
    if (!arguments.has(option) || arguments.has("--tasks")) continue;
    throw std::runtime_error(fmt::format("{} needs --tasks", option));
  }
  std::vector<NodeView> nodes;
  std::string run_name = "plan";
  if (const auto file = arguments.get("FILE")) {
    const Reader reader = open_profile(*file);
    nodes = from_source(*file, [&] { return recorded_nodes(reader); });
    const RunInfo& run = reader.run();
    run_name = run.job_id.empty() ? "run" : run.job_id + "." + run.step_id;
  } else {
    const auto input = arguments.get("--input");
    nodes.push_back(input ? dumped_machine(*input) : this_machine());
  }
  if (const auto name = arguments.get("--node")) {
    std::erase_if(nodes, [&](const NodeView& node) { return node.name != *name; });
    if (nodes.empty()) throw std::runtime_error(fmt::format("--node: there is no '{}'", *name));
  }
  if (arguments.has("--tasks")) nodes.resize(1);
  for (NodeView& node : nodes) {
    if (const auto list = arguments.get("--cpus")) restrict_cpus(node, *list);
    if (arguments.has("--tasks")) preview(node, arguments);
  }
  const std::string format = arguments.get("--format").value_or("text");
  if (format == "text") print_pictures(nodes);
  if (format == "json") fmt::print("{}", topology_json(nodes));
  if (format == "koordinator") fmt::print("{}", topology_koordinator(nodes, run_name));
  return kExitOk;
}

const Registration kTopology({
    .name = "topology",
    .summary = "Show a node's hardware and where ranks ran, or preview a binding",
    .parameters =
        {{.name = "FILE", .help = "A profile; by default, this machine"},
         {.name = "--input", .help = "A dump from 'lstopo --of xml'", .value_name = "XML"},
         {.name = "--node", .help = "Only this node of the profile", .value_name = "NAME"},
         {.name = "--tasks", .help = "Preview the plan for N tasks on one node", .value_name = "N"},
         {.name = "--bind",
          .help = "The policy to preview; by default auto",
          .value_name = "POLICY",
          .choices = {"auto", "numa", "core", "gpu", "none"}},
         {.name = "--cpus", .help = "The allocated CPUs, such as 0-7,16", .value_name = "LIST"},
         {.name = "--cpus-per-task",
          .help = "Hardware threads for each task; by default an even share",
          .value_name = "N"},
         {.name = "--gpus", .help = "The allocated GPUs, by number", .value_name = "LIST"},
         {.name = "--format",
          .help = "By default text",
          .value_name = "FORMAT",
          .choices = {"text", "json", "koordinator"}}},
    .run = show_topology,
});

}  // namespace
}  // namespace rankscope::cli
