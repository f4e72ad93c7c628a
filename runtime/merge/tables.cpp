#include "runtime/merge/tables.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/os/format.hpp"

namespace rankscope::merge {
namespace {

// /ranks has a row for every number up to the highest, so one wild number must not count.
constexpr std::int32_t kMaxRanks = 1 << 21;

}  // namespace

std::int32_t Tables::checked_rank(std::int32_t rank) {
  if (rank >= kMaxRanks) {
    notes_.add({"warning", "rank-too-high",
                "ranks from " + os::format_count(kMaxRanks) + " up are shown as -1"});
  }
  if (rank < 0 || rank >= kMaxRanks) return spool::kNone;
  rank_count_ = std::max(rank_count_, rank + 1);
  return rank;
}

void Tables::add_node(const spool::Node& node, Mapping& mapping, Clock& clock) {
  const auto [machine, is_new] = machine_rows_.try_emplace(node.hwloc_xml, machines_.rows());
  if (is_new) machines_.add(node.hwloc_xml);
  nodes_.add(node.hostname, machine->second, node.step_cpuset, node.shared_pool,
             clock.offset_at(plausible(node.start_ns)),
             std::ranges::max(mapping.bursts, {}, &spool::ClockBurst::error_ns).error_ns);
  for (const spool::Cpu& cpu : node.cpus) {
    mapping.cpus.rows.push_back(
        cpus_.add(mapping.node, cpu.os_index, cpu.core, cpu.socket, cpu.numa));
  }
  for (const spool::Gpu& gpu : node.gpus) {
    mapping.gpus.rows.push_back(gpus_.add(mapping.node, gpu.uuid, gpu.pci, gpu.model, gpu.numa));
  }
  for (const spool::Nic& nic : node.nics) nics_.add(mapping.node, nic.device, nic.pci, nic.numa);
}

void Tables::add_ranks(const spool::Catalog& catalog, const Mapping& mapping, Clock& clock) {
  std::int64_t lost_events = std::max<std::int64_t>(plausible(catalog.node.lost_events), 0);
  for (spool::Rank rank : catalog.ranks) {
    rank.lost_events = std::max<std::int64_t>(plausible(rank.lost_events), 0);
    lost_events = plausible(lost_events + rank.lost_events);
    if (checked_rank(rank.rank) == spool::kNone) continue;
    rank.start_ns = clock(rank.start_ns);
    rank.end_ns = clock(rank.end_ns);
    rank.nearest_gpu = mapping.gpus(rank.nearest_gpu);
    const auto [entry, is_new] = ranks_.try_emplace(rank.rank, PlacedRank{rank, mapping.node});
    if (is_new) continue;
    spool::Rank& first = entry->second.rank;
    first.lost_events = plausible(first.lost_events + rank.lost_events);
    notes_.add({"warning", "rank-repeated",
                "more than one task had the same rank; /ranks describes the first, and the events "
                "of all are under that rank",
                rank.rank},
               mapping.node);
  }
  if (lost_events == 0) return;
  partial_ = true;
  // The agent's own error says why.
  const bool explained = std::ranges::count(catalog.notes, "error", &spool::Note::severity) > 0;
  notes_.add({explained ? "info" : "error", "events-lost",
              fmt::format("{} lost {}", catalog.node.hostname, os::counted(lost_events, "event"))},
             mapping.node);
}

void Tables::add_processes(const spool::Catalog& catalog, Mapping& mapping, Clock& clock) {
  Renumbering processes;
  for (const spool::Process& process : catalog.processes) {
    const std::int32_t rank = checked_rank(process.rank);
    mapping.process_ranks.rows.push_back(rank);
    processes.rows.push_back(processes_.add(
        rank, mapping.node, process.pid, process.parent_pid, process.command,
        clock(process.start_ns), clock(process.end_ns), process.exit_code, process.signal));
  }
  for (const spool::Track& track : catalog.tracks) {
    const std::int32_t rank = mapping.process_ranks(track.process);
    mapping.track_ranks.rows.push_back(rank);
    mapping.tracks.rows.push_back(tracks_.add(rank, processes(track.process),
                                              track.is_stream ? "stream" : "thread", track.id,
                                              mapping.gpus(track.gpu), track.label, track.cpuset));
  }
}

void Tables::add_windows(const spool::Catalog& catalog, Clock& clock) {
  std::size_t whole = 0;
  for (const spool::Window& window : catalog.windows) {
    if (window.start_ns <= catalog.node.start_ns && window.end_ns >= catalog.node.end_ns) ++whole;
    const std::int64_t end_ns = clock(window.end_ns);
    if (end_ns < overview_.cut_ns) continue;
    windows_.add(std::max(clock(window.start_ns), overview_.cut_ns), end_ns,
                 checked_rank(window.rank));
  }
  windowed_ = windowed_ || overview_.cut_ns > 0 || whole < catalog.ranks.size();
}

Mapping Tables::add(const spool::Catalog& catalog) {
  Mapping mapping{.node = static_cast<std::int32_t>(nodes_.rows()),
                  .node_count = static_cast<std::int32_t>(overview_.parts.size()),
                  .bursts = overview_.parts.at(nodes_.rows()).node.bursts,
                  .zero_ns = overview_.zero_ns,
                  .cut_ns = overview_.cut_ns};
  Clock clock(mapping.bursts, mapping.zero_ns);
  add_node(catalog.node, mapping, clock);
  add_ranks(catalog, mapping, clock);
  add_processes(catalog, mapping, clock);
  add_windows(catalog, clock);
  distinct_.add(catalog, mapping);
  attributes_.add(catalog);
  for (const spool::Pending& call : catalog.pending) {
    if (!mapping.names.has(call.name)) continue;
    pending_.add(mapping.process_ranks(call.process), mapping.names(call.name), call.peer, call.tag,
                 mapping.comms(call.comm), clock(call.posted_ns));
  }
  for (spool::Note note : catalog.notes) {
    note.rank = checked_rank(note.rank);
    notes_.add(note, mapping.node);
  }
  return mapping;
}

std::vector<Member> Tables::finish() {
  const std::int32_t expected = std::max(overview_.run.task_count, distinct_.world_size());
  rank_count_ = std::max(rank_count_, std::min(expected, kMaxRanks));
  std::vector<int> missing;
  for (std::int32_t rank = 0; rank < rank_count_; ++rank) {
    if (!ranks_.contains(rank)) missing.push_back(rank);
  }
  if (!missing.empty()) {
    partial_ = true;
    notes_.add({"error", "rank-missing", "nothing was recorded of " + os::format_ranks(missing)});
  }
  return distinct_.finish();
}

std::string Tables::moves() const {
  std::vector<const spool::Rank*> moved;
  for (const auto& [number, placed] : ranks_) {
    const spool::Rank& rank = placed.rank;
    if (rank.bound_by == "rankscope" && rank.cpuset != rank.launcher_cpuset) moved.push_back(&rank);
  }
  if (moved.empty()) return "";
  return fmt::format(
      "ranks were moved to other CPUs ({} of {}; rank {} from {} to {}); the option bind=none "
      "leaves them where they start",
      os::format_count(std::ssize(moved)), os::format_count(rank_count_), moved[0]->rank,
      moved[0]->launcher_cpuset, moved[0]->cpuset);
}

void Tables::write_to(write::SerialFile& file) const {
  write::Batch ranks("ranks",
                     "node task cpuset numa_set bound_by start_ns end_ns exit_code signal traced "
                     "lost_events launcher_cpuset nearest_gpu");
  const PlacedRank absent{.rank = {.task = spool::kNone}};
  for (std::int32_t number = 0; number < rank_count_; ++number) {
    const auto found = ranks_.find(number);
    const auto& [rank, node] = found == ranks_.end() ? absent : found->second;
    ranks.add(node, rank.task, rank.cpuset, rank.numa_set, rank.bound_by, rank.start_ns,
              rank.end_ns, rank.exit_code, rank.signal, rank.traced ? 1 : 0, rank.lost_events,
              rank.launcher_cpuset, rank.nearest_gpu);
  }
  file.write(ranks);
  for (const write::Batch* table :
       {&nodes_, &machines_, &cpus_, &gpus_, &nics_, &processes_, &tracks_, &windows_, &pending_}) {
    file.write(*table);
  }
  distinct_.write_to(file);
  attributes_.write_to(file, overview_);
}

}  // namespace rankscope::merge
