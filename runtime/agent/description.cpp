#include "runtime/agent/description.hpp"

#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <algorithm>

#include "runtime/os/secrets.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/step_config.hpp"

namespace rankscope::agent {

spool::Run describe_run(const AgentConfig& config) {
  const auto& [launch, step_config, settings, node_name, is_alone] = config;
  spool::Run run{.key = step_config.key,
                 .output = step_config.output,
                 .name = step_config.name,
                 .command = step_config.command,
                 .job_id = step_config.job_id,
                 .step_id = step_config.step_id,
                 .restart_count = step_config.restart_count,
                 .node_count = config.spans_nodes() ? launch.node_count : 1,
                 .task_count = launch.task_count,
                 .delay_ns = settings.delay_ns,
                 .last_ns = settings.last_ns.value_or(kNone),
                 .duration_ns = settings.duration_ns.value_or(kNone)};
  for (const auto& [name, value] : settings.effective) {
    // A command that notifies someone often holds a secret address.
    const bool is_command =
        name == "on-stall" && !settings.on_stall.empty() && settings.on_stall != "cancel";
    if (name != "tag") run.options.emplace_back(name, is_command ? "***" : os::valid_utf8(value));
  }
  for (const auto& [key, value] : settings.tags) {
    run.tags.emplace_back(os::valid_utf8(key), os::masked_value(key, value));
  }
  for (const std::string& variable : step_config.environment) {
    run.environment.push_back(os::split_assignment(variable));
  }
  return run;
}

spool::Node describe_node(const AgentConfig& config, const placement::Topology& topology) {
  const ipc::Launch& launch = config.launch;
  spool::Node node{.index = launch.node_index,
                   .hostname = os::host_name(),
                   .hwloc_xml = topology.to_xml(),
                   .cpu_model = topology.cpu_model(),
                   .start_ns = launch.start_ns,
                   .start_unix_ns = launch.start_unix_ns};
  for (const placement::Cpu& cpu : topology.cpus()) {
    node.cpus.push_back(
        {.os_index = cpu.os_index, .core = cpu.core, .socket = cpu.socket, .numa = cpu.numa});
  }
  std::ranges::sort(node.cpus, {}, &CpuRow::os_index);
  for (const auto& gpu : topology.gpus())
    node.gpus.push_back({.uuid = gpu.uuid, .pci = gpu.pci, .model = gpu.model, .numa = gpu.numa});
  for (const auto& nic : topology.nics())
    node.nics.push_back({.device = nic.name, .pci = nic.pci, .numa = nic.numa});
  if (struct sysinfo system{}; sysinfo(&system) == 0) {
    node.memory_bytes = static_cast<std::int64_t>(system.totalram) * system.mem_unit;
  }
  if (utsname system{}; uname(&system) == 0) node.versions.emplace_back("kernel", system.release);
  if (!launch.slurm_version.empty()) node.versions.emplace_back("slurm", launch.slurm_version);
  if (config.is_first()) node.bursts.push_back({.local_ns = launch.start_ns});
  return node;
}

void note_ranks_elsewhere(const AgentConfig& config, const drain::Ranks& ranks,
                          spool::Catalog& catalog) {
  if (config.launch.task_count > 1) return;
  int world_size = 0;
  for (const auto& process : ranks.processes())
    world_size = std::max(world_size, process->world().size);
  if (!catalog.node.finished) return;
  // An mpirun whose ranks were here would have no rank itself.
  const auto is_lone_mpirun = [](const ProcessRow& process) {
    return process.rank != kNone &&
           os::is_mpirun(process.command.substr(0, process.command.find(' ')));
  };
  if (world_size == 0 && std::ranges::any_of(catalog.processes, is_lone_mpirun)) {
    catalog.notes.push_back(spool::make_note(
        "ranks-elsewhere", "mpirun started no rank on " + os::host_name() +
                               ", so none was recorded. " + step::kHowToSpanNodes));
  }
  if (world_size <= std::ssize(catalog.ranks)) return;
  catalog.run.task_count = world_size;
  catalog.notes.push_back(spool::make_note(
      "ranks-elsewhere", "only " + std::to_string(catalog.ranks.size()) + " of " +
                             std::to_string(world_size) +
                             " MPI ranks were recorded on this node. " + step::kHowToSpanNodes));
}

}  // namespace rankscope::agent
