// From one node's numbers and times to the profile's.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/merge/clock.hpp"
#include "runtime/merge/rows.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::merge {

// A row of the profile's table for each row of the node's.
struct Renumbering {
  std::vector<std::int32_t> rows;

  [[nodiscard]] bool has(std::int32_t row) const {
    return static_cast<std::size_t>(row) < rows.size();
  }
  std::int32_t operator()(std::int32_t row) const { return has(row) ? rows[row] : kNone; }
};

void fields(auto& io, Renumbering& it) { io(it.rows); }

// Writer 0 makes one for each part, and sends it to the part's readers.
struct Mapping {
  std::int32_t node = kNone;  // none if the part is left out
  std::int32_t node_count = 0;
  std::vector<spool::ClockBurst> bursts;
  std::int64_t zero_ns = 0;
  Cut cut;
  Renumbering names, phases, stacks, kernel_configs, comms, tracks, cpus, gpus;
  Renumbering process_ranks, track_ranks;

  // The profile's row for a part's row of that table.
  [[nodiscard]] std::int32_t renumber(std::string_view table, std::int32_t row) const;
};

void fields(auto& io, Mapping& it) {
  io(it.node, it.node_count, it.bursts, it.zero_ns, it.cut.from_ns, it.cut.to_ns, it.cut.gaps,
     it.names, it.phases, it.stacks, it.kernel_configs, it.comms, it.tracks, it.cpus, it.gpus,
     it.process_ranks, it.track_ranks);
}

constexpr auto kMemberOrder = [](const CommMemberRow& member) {
  return std::tuple(member.comm, member.comm_rank, member.rank);
};

// Each call gives false for a row that names what the catalog lacks, or makes no sense.
class Translator {
 public:
  // `members` are sorted.
  Translator(const Mapping& mapping, const std::vector<CommMemberRow>& members)
      : to_(mapping), members_(members), clock_(mapping.bursts, mapping.zero_ns) {}

  bool operator()(const spool::Event& event, SortedEvent& row) {
    if (!to_.tracks.has(event.track) || !to_.names.has(event.name) ||
        event.start_ns != plausible(event.start_ns) || event.duration_ns > kLatestTime) {
      return false;
    }
    static_cast<spool::Event&>(row) = event;
    row.start_ns = clock_(event.start_ns);
    row.duration_ns =
        clock_(event.start_ns + std::max<std::int64_t>(event.duration_ns, 0)) - row.start_ns;
    row.received_ns = event.role == spool::MessageRole::kReceive ? clock_(event.received_ns) : 0;
    row.rank = to_.track_ranks.rows[event.track];
    row.track = to_.tracks.rows[event.track];
    row.name = to_.names.rows[event.name];
    row.phase = to_.phases(event.phase);
    row.comm = to_.comms(event.comm);
    row.detail =
        ((event.flags & spool::kHasSite) != 0 ? to_.stacks : to_.kernel_configs)(event.detail);
    row.flags = event.flags & (spool::kUnfinished | spool::kHasSite);
    if (event.correlation >= 0) {
      const std::uint64_t unique = std::uint64_t{1} * event.correlation * to_.node_count + to_.node;
      row.correlation = static_cast<std::int64_t>(unique << 1 >> 1);
    }
    if ((event.flags & spool::kPeerInComm) != 0) row.peer = rank_of(row.comm, event.peer);
    return true;
  }

  bool operator()(const spool::Metric& metric, MetricRow& row);
  bool operator()(const spool::Sample& sample, SampleRow& row);

 private:
  [[nodiscard]] std::int32_t rank_of(std::int32_t comm, std::int32_t comm_rank) const;

  const Mapping& to_;
  const std::vector<CommMemberRow>& members_;
  Clock clock_;
};

// The node's totals, summed over each rank's processes.
std::vector<SummaryRow> summary_of(const spool::Catalog& catalog, const Mapping& mapping);
std::vector<TrafficRow> traffic_of(const spool::Catalog& catalog, const Mapping& mapping);
std::vector<IoRow> io_of(const spool::Catalog& catalog, const Mapping& mapping);
std::vector<RegionRow> regions_of(const spool::Catalog& catalog, const Mapping& mapping);

}  // namespace rankscope::merge
