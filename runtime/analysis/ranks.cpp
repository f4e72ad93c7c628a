#include "runtime/analysis/ranks.hpp"

#include <cmath>
#include <map>
#include <tuple>
#include <utility>

namespace rankscope::analysis {
namespace {

std::vector<MetricSummary> summarise_metrics(const Profile& profile,
                                             std::vector<RankSummary>& ranks) {
  struct Series {
    double last = 0, sum = 0, max = 0, count = 0;
    std::int64_t last_ns = 0;
  };

  std::map<std::tuple<int, int, int, int, int>, Series> all;  // by name, then by what was measured
  for (Scan<MetricRow> rows(profile.reader); const MetricRow* row = rows.next();) {
    const double value = row->value;
    if (row->name < 0 || !std::isfinite(value)) continue;
    if (row->rank < 0 && profile.names[row->name].text.starts_with("rank."))
      continue;  // the launcher's
    Series& series = all[{row->name, row->node, row->rank, row->cpu, row->gpu}];
    if (series.count == 0) series.max = value;
    series = {value, series.sum + value, std::max(series.max, value), series.count + 1,
              row->time_ns};
  }
  std::vector<MetricSummary> metrics;
  std::int32_t previous = -1;
  for (const auto& [key, series] : all) {
    const std::int32_t name = std::get<0>(key);
    const Name& about = profile.names[name];
    if (std::exchange(previous, name) != name)
      metrics.push_back({about.text, about.domain, about.unit, about.metric_kind});
    MetricSummary& metric = metrics.back();
    if (metric.name == "rank.cpu_time") {
      ranks[std::get<2>(key)].cpu_ns = std::llround(series.last);
      ranks[std::get<2>(key)].cpu_sampled_ns = series.last_ns;
    }
    if (metric.name == "rank.cpu_wait_time")
      ranks[std::get<2>(key)].cpu_wait_ns = std::llround(series.last);
    const bool counter = about.is_counter();
    const double typical = counter ? series.last : series.sum / series.count;
    const double highest = counter ? typical : series.max;
    if (const std::int32_t gpu = std::get<4>(key); gpu >= 0) metric.by_gpu[gpu] = typical;
    metric.max = metric.series == 0 ? highest : std::max(metric.max, highest);
    metric.mean += (typical - metric.mean) / static_cast<double>(++metric.series);
  }
  return metrics;
}

}  // namespace

std::vector<RankSummary> summarise_ranks(const Profile& profile,
                                         std::vector<MetricSummary>* metrics) {
  std::vector<RankSummary> ranks;
  ranks.reserve(profile.ranks.size());
  for (const Rank& rank : profile.ranks) {
    const Gpu& gpu = profile.gpus[rank.nearest_gpu];
    ranks.push_back({rank, profile.host(rank.node), gpu.pci.empty() ? gpu.uuid : gpu.pci});
    ranks.back().lost_events = std::max<std::int64_t>(rank.lost_events, 0);
  }
  std::vector<MetricSummary> summaries = summarise_metrics(profile, ranks);
  if (metrics != nullptr) *metrics = std::move(summaries);
  return ranks;
}

std::vector<std::int32_t> ranks_without_data(const Profile& profile,
                                             const std::vector<Note>& notes) {
  const bool any_unattached = std::ranges::any_of(
      notes, [](const Note& note) { return note.code == NoteCode("rank-not-attached"); });
  Rows<char> has_totals(profile.ranks.size());
  if (any_unattached) {
    for (Scan<SummaryRow> rows(profile.reader); const SummaryRow* row = rows.next();)
      has_totals[row->rank] = 1;
  }
  std::vector<std::int32_t> ranks;
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    const Rank& row = profile.ranks[rank];
    if (row.node < 0 || (any_unattached && row.traced == 0 && has_totals[rank] == 0))
      ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace rankscope::analysis
