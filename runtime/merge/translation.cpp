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

template <typename Row>
std::vector<Row> summed(std::vector<Row> rows) {
  std::sort(rows.begin(), rows.end());
  std::size_t kept = 0;
  for (const Row& row : rows) {
    if (kept > 0 && rows[kept - 1].lead() == row.lead()) {
      accumulate(rows[kept - 1], row);
    } else {
      rows[kept++] = row;
    }
  }
  rows.resize(kept);
  return rows;
}

}  // namespace

bool Translator::operator()(const spool::Metric& metric, MetricRow& row) {
  row = {clock_(metric.time_ns),
         metric.value,
         to_.node,
         to_.process_ranks(metric.process),
         to_.names(metric.name),
         to_.cpus(metric.cpu),
         to_.gpus(metric.gpu)};
  return to_.names.has(metric.name) &&
         (metric.process < 0 || to_.process_ranks.has(metric.process));
}

bool Translator::operator()(const spool::Sample& sample, SampleRow& row) {
  row = {clock_(sample.time_ns),   sample.weight_ns,         to_.track_ranks(sample.track),
         to_.tracks(sample.track), to_.phases(sample.phase), to_.stacks(sample.stack)};
  return to_.tracks.has(sample.track) && to_.stacks.has(sample.stack);
}

std::int32_t Translator::rank_of(std::int32_t comm, std::int32_t comm_rank) const {
  const auto found = std::lower_bound(members_.begin(), members_.end(), Member{comm, comm_rank});
  const bool known =
      found != members_.end() && found->comm == comm && found->comm_rank == comm_rank;
  return known ? found->rank : spool::kNone;
}

std::vector<SummaryRow> summary_of(const spool::Catalog& catalog, const Mapping& mapping) {
  std::vector<SummaryRow> rows;
  for (const spool::Total& total : catalog.totals) {
    if (!mapping.names.has(total.name)) continue;
    rows.push_back({total.calls, total.total_ns, total.self_ns, total.min_ns, total.max_ns,
                    total.bytes, mapping.process_ranks(total.process), mapping.names(total.name)});
  }
  return summed(std::move(rows));
}

std::vector<TrafficRow> traffic_of(const spool::Catalog& catalog, const Mapping& mapping) {
  std::vector<TrafficRow> rows;
  rows.reserve(catalog.traffic.size());
  for (const spool::Traffic& sent : catalog.traffic) {
    rows.push_back({sent.messages, sent.bytes, mapping.process_ranks(sent.process), sent.dest});
  }
  return summed(std::move(rows));
}

}  // namespace rankscope::merge
