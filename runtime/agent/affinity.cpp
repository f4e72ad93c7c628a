#include "runtime/agent/affinity.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "runtime/drain/process.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"
#include "runtime/placement/evidence.hpp"

namespace rankscope::agent {
namespace {

using placement::CpuSet;

class AffinityObserver final : public drain::Observer {
 public:
  void process_started(drain::Process& process, bool /*leads*/) override {
    record(process, process.row().pid, CpuSet::from_mask(process.affinity()));
    watched_[&process] = {};
  }

  void process_ended(drain::Process& process, std::int64_t /*end_ns*/) override {
    if (process.final_usage())
      record(process, process.row().pid, CpuSet::from_mask(process.affinity()));
    watched_.erase(&process);
  }

  std::int64_t poll(std::int64_t now_ns) override {
    constexpr std::int64_t kLongestPauseNs = 20'000'000'000;
    for (auto& [process, watch] : watched_) {
      if (now_ns < watch.due_ns) continue;
      watch.due_ns = now_ns + std::min((now_ns - process->row().start_ns) / 2, kLongestPauseNs);
      look_at(*process, watch);
    }
    return std::numeric_limits<std::int64_t>::max();
  }

  void finish(std::int64_t /*now_ns*/) override {}

 private:
  struct Watch {
    std::int64_t due_ns = 0;
    std::set<int> threads;
  };

  static spool::Track& row_of(drain::Process& process, int thread) {
    const int track = process.thread(thread).index();
    return process.recording().catalog().tracks[track];
  }

  static void record(drain::Process& process, int thread, const CpuSet& cpus) {
    if (!cpus.empty()) row_of(process, thread).cpuset = cpus.to_string();
  }

  static void look_at(drain::Process& process, Watch& watch) {
    constexpr std::size_t kMaxThreads = 1024;
    const std::filesystem::path folder = "/proc/" + std::to_string(process.row().pid) + "/task";
    for (const std::string& name : os::list_folder(folder)) {
      const int thread = os::to_integer<int>(name).value_or(0);
      const bool is_new = !watch.threads.contains(thread);
      const CpuSet cpus = CpuSet::of_thread(thread);
      if (cpus.empty() || (is_new && watch.threads.size() >= kMaxThreads)) continue;
      record(process, thread, cpus);
      watch.threads.insert(thread);
      if (!is_new || row_of(process, thread).label != "thread " + name) continue;
      const auto own_name = os::read_file(folder / name / "comm");
      if (own_name && own_name != os::read_file(folder.parent_path() / "comm")) {
        process.set_label(process.thread(thread), os::trimmed(*own_name));
      }
    }
  }

  std::map<drain::Process*, Watch> watched_;
};

}  // namespace

std::unique_ptr<drain::Observer> make_affinity_observer() {
  return std::make_unique<AffinityObserver>();
}

void add_placement_evidence(const placement::Topology& topology, spool::Catalog& catalog) {
  std::map<int, placement::RankEvidence> by_rank;
  std::map<int, CpuSet> main_threads;
  for (const spool::Track& track : catalog.tracks) {
    const ProcessRow& process = catalog.processes[track.process];
    placement::RankEvidence& evidence = by_rank[process.rank];
    if (track.gpu >= 0 && track.gpu < std::ssize(topology.gpus()) &&
        std::ranges::count(evidence.gpus_used, track.gpu) == 0) {
      evidence.gpus_used.push_back(track.gpu);
    }
    if (track.cpuset.empty()) continue;
    evidence.thread_cpusets.push_back(CpuSet::parse(track.cpuset));
    if (track.id == process.pid)
      main_threads.try_emplace(process.rank, evidence.thread_cpusets.back());
  }

  const bool has_inner_launcher =
      std::ranges::count(catalog.processes, kNone, &ProcessRow::rank) > 0;
  std::vector<placement::RankEvidence> ranks;
  for (spool::Rank& rank : catalog.ranks) {
    CpuSet cpus = CpuSet::parse(rank.cpuset);
    if (const auto own = main_threads.find(rank.rank);
        has_inner_launcher && own != main_threads.end() && own->second != cpus) {
      cpus = own->second;
      rank.cpuset = rank.launcher_cpuset = cpus.to_string();
      rank.numa_set = topology.numa_of(cpus).to_string();
      rank.bound_by = Binder("launcher").text();
    }
    ranks.push_back(by_rank[rank.rank]);
    ranks.back().rank = rank.rank;
    ranks.back().cpuset = cpus;
  }
  if (!catalog.node.finished) return;
  for (const auto& [code, text, rank] : placement::placement_warnings(topology, ranks)) {
    catalog.notes.push_back(spool::make_note(code, text, rank));
  }
}

}  // namespace rankscope::agent
