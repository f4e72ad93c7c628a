#include "runtime/placement/evidence.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/os/format.hpp"

namespace rankscope::placement {
namespace {

// The ranks that have one fault, and a description of the first.
struct Finding {
  std::vector<int> ranks;
  std::string example;

  void add(int rank, std::string description) {
    if (ranks.empty()) example = std::move(description);
    ranks.insert(std::ranges::upper_bound(ranks, rank), rank);
  }
};

Finding shared_cores(const Topology& topology, const std::vector<RankEvidence>& ranks) {
  CpuSet used;
  CpuSet shared;
  for (const RankEvidence& rank : ranks) {
    const CpuSet cores = topology.whole_cores_of(rank.cpuset);
    shared |= used & cores;
    used |= cores;
  }
  Finding finding;
  for (const RankEvidence& rank : ranks) {
    if (rank.cpuset.intersects(shared)) finding.add(rank.rank, "CPUs " + shared.to_string());
  }
  return finding;
}

// Needless if the CPUs that the ranks have would hold each of them inside one NUMA node.
Finding needless_spans(const Topology& topology, const std::vector<RankEvidence>& ranks) {
  CpuSet used;
  for (const RankEvidence& rank : ranks) used |= rank.cpuset;
  std::map<int, int> cpus_by_node;
  for (const Cpu& cpu : topology.cpus()) cpus_by_node[cpu.numa] += used.contains(cpu.os_index);
  Finding finding;
  for (const RankEvidence& rank : ranks) {
    const CpuSet nodes = topology.numa_of(rank.cpuset);
    if (nodes.size() < 2) continue;
    // Unbound ranks all have every CPU, but need only their share.
    const auto alike = std::ranges::count(ranks, rank.cpuset, &RankEvidence::cpuset);
    const int need = std::max(1, rank.cpuset.size() / static_cast<int>(alike));
    int room = 0;
    for (const auto& [node, cpus] : cpus_by_node) room += cpus / need;
    if (room < std::ssize(ranks)) continue;
    finding.add(rank.rank, fmt::format("rank {} has CPUs {} on NUMA nodes {}", rank.rank,
                                       rank.cpuset.to_string(), nodes.to_string()));
  }
  return finding;
}

// A rank that drives several GPUs cannot be near them all, so one near GPU is enough.
Finding far_gpus(const Topology& topology, const std::vector<RankEvidence>& ranks) {
  Finding finding;
  for (const RankEvidence& rank : ranks) {
    const Device* far = nullptr;
    bool any_near = false;
    for (const int index : rank.gpus_used) {
      if (index < 0 || index >= std::ssize(topology.gpus())) continue;
      const Device& gpu = topology.gpus()[index];
      any_near |= gpu.local_cpus.empty() || gpu.local_cpus.intersects(rank.cpuset);
      if (far == nullptr) far = &gpu;
    }
    if (far == nullptr || any_near || rank.cpuset.empty()) continue;
    finding.add(rank.rank, fmt::format("rank {} is on NUMA node {}, and its GPU {} on {}",
                                       rank.rank, topology.numa_of(rank.cpuset).to_string(),
                                       far->pci, topology.numa_of(far->local_cpus).to_string()));
  }
  return finding;
}

// Threads pinned to one CPU are a fault only while some of the rank's CPUs have no thread.
Finding squeezed_threads(const std::vector<RankEvidence>& ranks) {
  Finding finding;
  for (const RankEvidence& rank : ranks) {
    CpuSet reachable;
    std::map<int, int> pinned;
    for (const CpuSet& thread : rank.thread_cpusets) {
      reachable |= thread;
      if (thread.size() == 1) ++pinned[thread.indexes().front()];
    }
    const auto busiest =
        std::ranges::max_element(pinned, {}, [](const auto& entry) { return entry.second; });
    if (busiest == pinned.end() || busiest->second < 2 || reachable.includes(rank.cpuset)) continue;
    finding.add(rank.rank,
                fmt::format("rank {} was given CPUs {}, but {} of its threads may only use CPU {}",
                            rank.rank, rank.cpuset.to_string(), busiest->second, busiest->first));
  }
  return finding;
}

}  // namespace

std::vector<Warning> placement_warnings(const Topology& topology,
                                        const std::vector<RankEvidence>& ranks) {
  std::vector<Warning> warnings;
  const auto report = [&](NoteCode code, const Finding& finding, const char* fault,
                          const char* advice) {
    if (finding.ranks.empty()) return;
    warnings.push_back({.code = code,
                        .text = fmt::format("{} {} ({}); {}", os::format_ranks(finding.ranks),
                                            fault, finding.example, advice),
                        .rank = finding.ranks.size() == 1 ? finding.ranks.front() : -1});
  };
  report("placement-shared-cores", shared_cores(topology, ranks), "shared cores",
         "give each rank a core of its own, and bind it there");
  report("placement-spans-numa", needless_spans(topology, ranks),
         "spanned NUMA nodes although one would do", "bind=numa keeps memory local");
  report("placement-far-gpu", far_gpus(topology, ranks), "used a far GPU",
         "select device $RANKSCOPE_NEAREST_GPU, or use bind=gpu");
  report("placement-squeezed-threads", squeezed_threads(ranks), "had threads squeezed onto one CPU",
         "check OMP_PROC_BIND, OMP_PLACES and any library that sets affinity");
  return warnings;
}

}  // namespace rankscope::placement
