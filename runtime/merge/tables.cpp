#include "runtime/merge/tables.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/os/format.hpp"

namespace rankscope::merge {
namespace {

// /ranks has a row for every number up to the highest, so one wild number must not count.
constexpr std::int32_t kMaxRanks = 1 << 21;

}  // namespace

std::int32_t Tables::checked_rank(std::int32_t rank) {
  if (rank >= kMaxRanks) {
    notes_.add(spool::make_note(
        "rank-too-high", "ranks from " + os::format_count(kMaxRanks) + " up are shown as -1"));
  }
  if (rank < 0 || rank >= kMaxRanks) return kNone;
  rank_count_ = std::max(rank_count_, rank + 1);
  return rank;
}

template <typename Row>
Renumbering Tables::copy(const std::vector<Row>& rows, const Mapping& mapping, Clock& clock) {
  Renumbering numbers;
  for (Row row : rows) {
    const schema::Column* column = schema::table(Row::kTable).columns.data();
    bool is_sound = true;
    const auto translate = [&]<typename Cell>(Cell& cell) {
      if constexpr (std::is_same_v<Cell, std::int64_t>) {
        if (column->is_moment) cell = clock(cell);
      } else if constexpr (std::is_same_v<Cell, std::int32_t>) {
        is_sound = is_sound && (column->refers_to != NameRow::kTable || mapping.names.has(cell));
        if (!column->refers_to.empty()) cell = mapping.renumber(column->refers_to, cell);
      }
      ++column;
    };
    row.apply([&](auto&... cells) { (translate(cells), ...); });
    numbers.rows.push_back(is_sound ? rows_.add(row) : kNone);
  }
  return numbers;
}

void Tables::add_node(const spool::Node& node, Mapping& mapping, Clock& clock) {
  const auto [machine, is_new] = machine_rows_.try_emplace(node.hwloc_xml);
  if (is_new) machine->second = rows_.add(MachineRow{.hwloc_xml = node.hwloc_xml});
  rows_.add(NodeRow{
      .hostname = node.hostname,
      .machine = machine->second,
      .step_cpuset = node.step_cpuset,
      .shared_pool = node.shared_pool,
      .clock_offset_ns = clock.offset_at(plausible(node.start_ns)),
      .clock_error_ns = std::ranges::max(mapping.bursts, {}, &spool::ClockBurst::error_ns).error_ns,
      .waits_from_ns = node.waits_from_ns == kNone
                           ? kNone
                           : std::max<std::int64_t>(clock(node.waits_from_ns), 0),
      .waits_missed = std::max<std::int64_t>(plausible(node.waits_missed), 0)});
  mapping.cpus = copy(node.cpus, mapping, clock);
  mapping.gpus = copy(node.gpus, mapping, clock);
}

void Tables::add_ranks(const spool::Catalog& catalog, const Mapping& mapping, Clock& clock) {
  std::int64_t lost_events = std::max<std::int64_t>(plausible(catalog.node.lost_events), 0);
  for (const spool::Rank& rank : catalog.ranks) {
    const RankRow row{.node = mapping.node,
                      .task = rank.task,
                      .cpuset = rank.cpuset,
                      .numa_set = rank.numa_set,
                      .bound_by = rank.bound_by,
                      .start_ns = clock(rank.start_ns),
                      .end_ns = clock(rank.end_ns),
                      .exit_code = rank.exit_code,
                      .signal = rank.signal,
                      .traced = rank.traced ? 1 : 0,
                      .lost_events = std::max<std::int64_t>(plausible(rank.lost_events), 0),
                      .launcher_cpuset = rank.launcher_cpuset,
                      .nearest_gpu = mapping.gpus(rank.nearest_gpu)};
    lost_events = plausible(lost_events + row.lost_events);
    if (checked_rank(rank.rank) == kNone) continue;
    const auto [first, is_new] = ranks_.try_emplace(rank.rank, row);
    if (is_new) continue;
    first->second.lost_events = plausible(first->second.lost_events + row.lost_events);
    notes_.add(
        spool::make_note(
            "rank-repeated",
            "more than one task had the same rank; /ranks describes the first, and the events "
            "of all are under that rank",
            rank.rank),
        mapping.node);
  }
  if (lost_events == 0) return;
  partial_ = true;
  NoteRow note = spool::make_note("events-lost", fmt::format("{} lost {}", catalog.node.hostname,
                                                             os::counted(lost_events, "event")));
  // The agent's own error says why.
  if (std::ranges::count(catalog.notes, note.severity, &NoteRow::severity) > 0)
    note.severity = Severity("info").text();
  notes_.add(note, mapping.node);
}

void Tables::add_processes(const spool::Catalog& catalog, Mapping& mapping, Clock& clock) {
  Renumbering processes;
  for (ProcessRow process : catalog.processes) {
    process.rank = checked_rank(process.rank);
    process.node = mapping.node;
    process.start_ns = clock(process.start_ns);
    process.end_ns = clock(process.end_ns);
    if (process.gpu_until_ns != kNone) {
      process.gpu_until_ns = std::max<std::int64_t>(clock(process.gpu_until_ns), 0);
      partial_ = true;
    }
    process.world = mapping.comms(process.world);
    processes.rows.push_back(rows_.add(process));
  }
  for (const spool::Track& track : catalog.tracks) {
    const std::int32_t rank = mapping.process_ranks(track.process);
    mapping.track_ranks.rows.push_back(rank);
    mapping.tracks.rows.push_back(rows_.add(TrackRow{.rank = rank,
                                                     .process = processes(track.process),
                                                     .kind = track.is_stream ? "stream" : "thread",
                                                     .id = track.id,
                                                     .gpu = mapping.gpus(track.gpu),
                                                     .label = track.label,
                                                     .cpuset = track.cpuset}));
  }
}

void Tables::add_windows(const spool::Catalog& catalog, Clock& clock) {
  std::size_t whole = 0;
  for (const WindowRow& window : catalog.windows) {
    if (window.start_ns <= catalog.node.start_ns && window.end_ns >= catalog.node.end_ns) ++whole;
    const WindowRow kept{.start_ns = std::max(clock(window.start_ns), overview_.cut.from_ns),
                         .end_ns = std::min(clock(window.end_ns), overview_.cut.to_ns),
                         .rank = checked_rank(window.rank)};
    const std::vector<spool::Period>& gaps = overview_.cut.gaps;
    // Between the gaps of a shorter window, it would not stand for the time around it.
    const bool has_excerpts = !gaps.empty() && kept.start_ns <= gaps.front().start_ns &&
                              kept.end_ns >= gaps.back().end_ns;
    for (std::size_t next = 0; next <= gaps.size(); ++next) {
      WindowRow part = kept;
      if (next > 0) part.start_ns = std::max(kept.start_ns, gaps[next - 1].end_ns);
      if (next < gaps.size()) part.end_ns = std::min(kept.end_ns, gaps[next].start_ns);
      part.excerpt = has_excerpts && next > 0 && next < gaps.size() ? 1 : 0;
      if (part.start_ns <= part.end_ns) rows_.add(part);
    }
  }
  windowed_ = windowed_ || overview_.cut.from_ns > 0 || overview_.cut.to_ns < overview_.wall_ns ||
              overview_.cut.has_gap() || whole < catalog.ranks.size();
}

Mapping Tables::add(const spool::Catalog& catalog) {
  Mapping mapping{.node = node_count_,
                  .node_count = static_cast<std::int32_t>(overview_.parts.size()),
                  .bursts = overview_.parts.at(node_count_++).node.bursts,
                  .zero_ns = overview_.zero_ns,
                  .cut = overview_.cut};
  Clock clock(mapping.bursts, mapping.zero_ns);
  add_node(catalog.node, mapping, clock);
  add_ranks(catalog, mapping, clock);
  for (const ProcessRow& process : catalog.processes)
    mapping.process_ranks.rows.push_back(checked_rank(process.rank));
  distinct_.add(catalog, mapping);
  add_processes(catalog, mapping, clock);
  add_windows(catalog, clock);
  spool::each_copied_table(catalog, [&](const auto& rows) { copy(rows, mapping, clock); });
  for (NoteRow note : catalog.notes) {
    note.rank = checked_rank(note.rank);
    partial_ = partial_ || note.code == NoteCode("rank-not-attached") ||
               note.code == NoteCode("ranks-elsewhere");
    notes_.add(note, mapping.node);
  }
  return mapping;
}

std::vector<CommMemberRow> Tables::finish() {
  const std::int32_t expected = std::max(overview_.run.task_count, distinct_.world_size());
  rank_count_ = std::max(rank_count_, std::min(expected, kMaxRanks));
  std::vector<int> missing;
  for (std::int32_t rank = 0; rank < rank_count_; ++rank) {
    const auto found = ranks_.find(rank);
    if (found == ranks_.end()) missing.push_back(rank);
    rows_.add(found != ranks_.end() ? found->second : RankRow{.traced = 0});
  }
  if (!missing.empty()) {
    partial_ = true;
    notes_.add(
        spool::make_note("rank-missing", "nothing was recorded of " + os::format_ranks(missing)));
  }
  return distinct_.finish(rank_count_);
}

std::string Tables::moves() const {
  std::vector<std::int32_t> moved;
  for (const auto& [number, rank] : ranks_) {
    if (rank.bound_by == Binder("rankscope") && rank.cpuset != rank.launcher_cpuset)
      moved.push_back(number);
  }
  if (moved.empty()) return "";
  return fmt::format(
      "ranks were moved to other CPUs ({} of {}; rank {} from {} to {}); the option bind=none "
      "leaves them where they start",
      os::format_count(std::ssize(moved)), os::format_count(rank_count_), moved[0],
      ranks_.at(moved[0]).launcher_cpuset, ranks_.at(moved[0]).cpuset);
}

}  // namespace rankscope::merge
