#include <cstdlib>
#include <span>

#include "spank/plugin.hpp"
#include "spank/slurm_api.hpp"

namespace rankscope::spank {
namespace {

constexpr std::uint32_t kBindings = CPU_BIND_TO_THREADS | CPU_BIND_TO_CORES | CPU_BIND_TO_SOCKETS |
                                    CPU_BIND_TO_LDOMS | CPU_BIND_NONE | CPU_BIND_OFF |
                                    CPU_AUTO_BIND_TO_THREADS | CPU_AUTO_BIND_TO_CORES |
                                    CPU_AUTO_BIND_TO_SOCKETS;

std::uint32_t clusters_binding() {
  slurm_conf_t* configuration = nullptr;
  if (slurm_load_ctl_conf(0, &configuration) != SLURM_SUCCESS) return 0;
  const std::uint32_t binding = configuration->task_plugin_param;
  free_configuration(configuration);
  return binding;
}

std::uint32_t partitions_binding(const std::string& name) {
  partition_info_msg_t* all = nullptr;
  if (slurm_load_partitions(0, &all, SHOW_ALL) != SLURM_SUCCESS) return 0;
  std::uint32_t binding = 0;
  for (const partition_info_t& partition : std::span(all->partition_array, all->record_count)) {
    if (partition.name == name) binding = partition.cpu_bind;
  }
  slurm_free_partition_info_msg(all);
  return binding;
}

// Slurm follows the nodes' setting only where they all agree, so the first one tells enough.
std::uint32_t first_nodes_binding(const std::string& node_list) {
  auto* hosts = slurm_hostlist_create(node_list.c_str());
  if (hosts == nullptr) return 0;
  char* first = slurm_hostlist_shift(hosts);
  slurm_hostlist_destroy(hosts);
  node_info_msg_t* nodes = nullptr;
  std::uint32_t binding = 0;
  if (first != nullptr && slurm_load_node_single(&nodes, first, SHOW_ALL) == SLURM_SUCCESS) {
    if (nodes->record_count > 0) binding = nodes->node_array[0].cpu_bind;
    slurm_free_node_info_msg(nodes);
  }
  std::free(first);
  return binding;
}

}  // namespace

bool site_chose_binding(std::uint32_t job_id) {
  std::uint32_t binding = clusters_binding();
  if (job_info_msg_t* jobs = load_job(job_id)) {
    for (const slurm_job_info_t& job : std::span(jobs->job_array, jobs->record_count)) {
      if (job_id_of(job) != job_id || job.partition == nullptr || job.nodes == nullptr) continue;
      binding |= partitions_binding(job.partition) | first_nodes_binding(job.nodes);
    }
    slurm_free_job_info_msg(jobs);
  }
  return (binding & kBindings) != 0;
}

}  // namespace rankscope::spank
