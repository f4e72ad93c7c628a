#include "runtime/merge/translation.hpp"

#include <algorithm>

namespace rankscope::merge {
namespace {

// Wraps on the absurd numbers of a damaged part. Below 0, a number does not apply.
void accumulate(std::int64_t& sum, std::int64_t more) {
  if (sum < 0) {
    sum = more;
  } else if (more > 0) {
    spool::codec::add(sum, more);
  }
}

void accumulate(SummaryRow& sum, const SummaryRow& more) {
  if (more.calls == 0) return;
  sum.min_ns = sum.calls == 0 ? more.min_ns : std::min(sum.min_ns, more.min_ns);
  sum.max_ns = std::max(sum.max_ns, more.max_ns);
  accumulate(sum.calls, more.calls);
  accumulate(sum.total_ns, more.total_ns);
  accumulate(sum.self_ns, more.self_ns);
  accumulate(sum.bytes, more.bytes);
}

void accumulate(TrafficRow& sum, const TrafficRow& more) {
  accumulate(sum.messages, more.messages);
  accumulate(sum.bytes, more.bytes);
}

void accumulate(IoRow& sum, const IoRow& more) {
  accumulate(sum.calls, more.calls);
  accumulate(sum.total_ns, more.total_ns);
  accumulate(sum.bytes, more.bytes);
  sum.max_ns = std::max(sum.max_ns, more.max_ns);
}

void accumulate(RegionRow& sum, const RegionRow& more) {
  for (const auto figure : {&RegionRow::calls, &RegionRow::total_ns, &RegionRow::work_ns,
                            &RegionRow::busiest_ns, &RegionRow::mpi_ns}) {
    accumulate(sum.*figure, more.*figure);
  }
}

template <typename Row, typename... Members>
std::vector<Row> summed(std::vector<Row> rows, Members... members) {
  const auto key = [&](const Row& row) { return std::array{row.*members...}; };
  std::ranges::sort(rows, {}, key);
  std::size_t kept = 0;
  for (const Row& row : rows) {
    if (kept > 0 && key(rows[kept - 1]) == key(row)) {
      accumulate(rows[kept - 1], row);
    } else {
      rows[kept++] = row;
    }
  }
  rows.resize(kept);
  return rows;
}

}  // namespace

std::int32_t Mapping::renumber(std::string_view table, std::int32_t row) const {
  const std::pair<std::string_view, const Renumbering*> tables[] = {
      {NameRow::kTable, &names}, {PhaseRow::kTable, &phases},      {StackRow::kTable, &stacks},
      {CommRow::kTable, &comms}, {TrackRow::kTable, &tracks},      {CpuRow::kTable, &cpus},
      {GpuRow::kTable, &gpus},   {RankRow::kTable, &process_ranks}};
  for (const auto& [name, rows] : tables) {
    if (name == table) return (*rows)(row);
  }
  if (table == NodeRow::kTable) return node;
  throw std::logic_error("a copied table cannot refer to /" + std::string(table));
}

bool Translator::operator()(const spool::Metric& metric, MetricRow& row) {
  row = {.time_ns = clock_(metric.time_ns),
         .node = to_.node,
         .rank = to_.process_ranks(metric.process),
         .name = to_.names(metric.name),
         .cpu = to_.cpus(metric.cpu),
         .gpu = to_.gpus(metric.gpu),
         .value = metric.value};
  return to_.names.has(metric.name) &&
         (metric.process < 0 || to_.process_ranks.has(metric.process));
}

bool Translator::operator()(const spool::Sample& sample, SampleRow& row) {
  row = {.time_ns = clock_(sample.time_ns),
         .rank = to_.track_ranks(sample.track),
         .track = to_.tracks(sample.track),
         .phase = to_.phases(sample.phase),
         .stack = to_.stacks(sample.stack),
         .weight_ns = sample.weight_ns,
         .wait_ns = sample.wait_ns,
         .state = sample.state};
  return to_.tracks.has(sample.track) && to_.stacks.has(sample.stack);
}

std::int32_t Translator::rank_of(std::int32_t comm, std::int32_t comm_rank) const {
  const auto found = std::ranges::lower_bound(
      members_, kMemberOrder({.comm = comm, .comm_rank = comm_rank}), {}, kMemberOrder);
  const bool known =
      found != members_.end() && found->comm == comm && found->comm_rank == comm_rank;
  return known ? found->rank : kNone;
}

std::vector<SummaryRow> summary_of(const spool::Catalog& catalog, const Mapping& mapping) {
  std::vector<SummaryRow> rows;
  for (SummaryRow total : catalog.totals) {
    if (!mapping.names.has(total.name)) continue;
    total.rank = mapping.process_ranks(total.rank);
    total.name = mapping.names(total.name);
    rows.push_back(total);
  }
  return summed(std::move(rows), &SummaryRow::rank, &SummaryRow::name);
}

std::vector<TrafficRow> traffic_of(const spool::Catalog& catalog, const Mapping& mapping) {
  std::vector<TrafficRow> rows = catalog.traffic;
  for (TrafficRow& sent : rows) sent.source = mapping.process_ranks(sent.source);
  return summed(std::move(rows), &TrafficRow::source, &TrafficRow::dest);
}

std::vector<IoRow> io_of(const spool::Catalog& catalog, const Mapping& mapping) {
  std::vector<IoRow> rows = catalog.io;
  for (IoRow& row : rows) {
    row.rank = mapping.process_ranks(row.rank);
    row.file = mapping.names(row.file);
    row.name = mapping.names(row.name);
  }
  // A launcher's files are not the application's.
  std::erase_if(rows, [](const IoRow& row) {
    return std::min({row.rank, row.file, row.name}) < 0;
  });
  return summed(std::move(rows), &IoRow::rank, &IoRow::file, &IoRow::name);
}

std::vector<RegionRow> regions_of(const spool::Catalog& catalog, const Mapping& mapping) {
  std::vector<RegionRow> rows = catalog.regions;
  for (RegionRow& row : rows) {
    row.rank = mapping.process_ranks(row.rank);
    row.site = mapping.stacks(row.site);
  }
  return summed(std::move(rows), &RegionRow::rank, &RegionRow::site, &RegionRow::thread);
}

}  // namespace rankscope::merge
