// One pass over the timeline gives the slices to draw, the heat map and the step times.
#include <array>
#include <cmath>
#include <utility>

#include "runtime/analysis/critical_path.hpp"
#include "runtime/report/page/slices.hpp"
#include "runtime/report/page/step_times.hpp"

namespace rankscope::report::page {
namespace {

constexpr std::size_t kArrowBudget = 800'000;
constexpr std::size_t kArrowSampleBudget = 60'000;
constexpr std::size_t kStretchBudget = 200'000;
constexpr std::size_t kGapBudget = 50'000;
constexpr std::size_t kHeatCellBudget = 1'000'000;
constexpr std::size_t kHeatRowBudget = 4096;
constexpr std::size_t kMaxHeatBins = 1200;

struct Period {
  std::int64_t start, end;
  std::int32_t rank;
};

// When each rank's events were kept: by rank, then by time.
std::vector<Period> recorded_periods(const Page& page, std::int64_t wall_ns) {
  const std::vector<WindowRow> windows = read_rows<WindowRow>(page.reader);
  std::vector<Period> periods;
  const auto add = [&](std::int64_t start, std::int64_t end, std::int32_t only) {
    const std::int32_t last = only < 0 ? std::ssize(page.profile.ranks) - 1 : only;
    for (std::int32_t rank = std::max(only, 0); rank <= last; ++rank) {
      const Period period{bounded(start), std::min(end, wall_ns), rank};
      if (page.profile.ranks[rank].traced != 0 && period.start < period.end)
        periods.push_back(period);
    }
  };
  if (windows.empty()) add(0, wall_ns, -1);
  for (const WindowRow& window : windows) add(window.start_ns, window.end_ns, window.rank);
  std::sort(periods.begin(), periods.end(), [](const Period& a, const Period& b) {
    return std::tie(a.rank, a.start) < std::tie(b.rank, b.start);
  });
  return periods;
}

void add_gaps(Page& page, const std::vector<Period>& recorded, std::int64_t wall_ns) {
  std::vector<Period> gaps;
  auto next = recorded.begin();
  for (std::int32_t rank = 0; rank < std::ssize(page.profile.ranks); ++rank) {
    std::int64_t until = 0;
    for (; next != recorded.end() && next->rank == rank; ++next) {
      if (next->start > until) gaps.push_back({until, next->start, rank});
      until = std::max(until, next->end);
    }
    if (until < wall_ns) gaps.push_back({until, wall_ns, rank});
  }
  if (const std::size_t most = page.most(kGapBudget); gaps.size() > most) {
    std::nth_element(gaps.begin(), gaps.begin() + most, gaps.end(),
                     [](auto& a, auto& b) { return a.end - a.start > b.end - b.start; });
    gaps.resize(most);
  }
  page.put("gaps.rank", gaps, &Period::rank);
  page.put("gaps.start", gaps, &Period::start);
  page.put("gaps.end", gaps, &Period::end);
}

// The share of each rank's recorded time that an activity covers, in bins of time.
class HeatMap {
 public:
  enum Layer : std::uint8_t { kMpi, kGpu, kCuda, kRecorded, kNone };

  HeatMap(const Page& page, const std::vector<Period>& recorded, std::int64_t wall_ns)
      : ranks_(std::max<std::size_t>(page.profile.ranks.size(), 1)),
        ranks_per_row_((ranks_ - 1) / page.most(kHeatRowBudget) + 1),
        rows_((ranks_ - 1) / ranks_per_row_ + 1),
        start_(recorded.empty() ? 0 : wall_ns),
        end_(recorded.empty() ? wall_ns : 0) {
    for (const Period& period : recorded) {
      start_ = std::min(start_, period.start);
      end_ = std::max(end_, period.end);
    }
    const std::int64_t most_bins = std::min(page.most(kHeatCellBudget) / rows_, kMaxHeatBins);
    bin_ns_ = (end_ - start_ - 1) / most_bins + 1;
    bins_ = (end_ - start_ - 1) / bin_ns_ + 1;
    for (const Period& period : recorded) add(kRecorded, period);
  }

  // Each rank's periods come in order of their starts. Time covered twice counts once.
  void add(Layer layer, const Period& period) {
    if (cells_[layer].empty()) {
      cells_[layer].resize(rows_ * bins_);
      covered_[layer].resize(ranks_, start_);
    }
    std::int64_t& covered = covered_[layer][period.rank];
    double* row = &cells_[layer][period.rank / ranks_per_row_ * bins_];
    const std::int64_t end = std::min(period.end, end_);
    for (covered = std::max(covered, period.start); covered < end;) {
      const std::int64_t bin = (covered - start_) / bin_ns_;
      const std::int64_t until = std::min(end, start_ + (bin + 1) * bin_ns_);
      row[bin] += until - std::exchange(covered, until);
    }
  }

  void write(Page& page) {
    const char* keys[] = {"heat.mpi", "heat.gpu", "heat.cuda"};
    cells_[kRecorded].resize(rows_ * bins_);
    for (const Layer layer : {kMpi, kGpu, kCuda}) {
      Integers shares;
      for (std::size_t cell = 0; cell < cells_[layer].size(); ++cell) {
        const double recorded = cells_[kRecorded][cell];
        shares.push_back(
            recorded > 0 ? std::lround(100 * std::min(cells_[layer][cell] / recorded, 1.0)) : -1);
      }
      page.put(keys[layer], shares);
    }
    page.put("heat.start", start_);
    page.put("heat.end", end_);
    page.put("heat.binNs", bin_ns_);
    page.put("heat.bins", bins_);
    page.put("heat.ranksPerRow", ranks_per_row_);
  }

 private:
  std::int64_t ranks_, ranks_per_row_, rows_, start_, end_, bin_ns_, bins_;
  std::array<std::vector<double>, kNone> cells_;
  std::array<Integers, kNone> covered_;
};

HeatMap::Layer layer_of(const Track& track, const Name& name) {
  if (track.is_stream) return HeatMap::kGpu;
  if (name.activity == Activity::kMpi) return HeatMap::kMpi;
  return name.activity == Activity::kCuda ? HeatMap::kCuda : HeatMap::kNone;
}

void add_tracks(Page& page) {
  Integers ranks;
  Texts labels;
  for (std::int32_t row = -1; row < std::ssize(page.profile.tracks); ++row) {
    ranks.push_back(page.profile.tracks[row].rank);
    labels.push_back(track_label(page.profile, row));
  }
  page.put("tracks.rank", ranks);
  page.put("tracks.label", labels);
}

// A message keeps its arrow wherever one of its ends is drawn as it was. Of the rest, a sample
// does.
void add_arrows(Page& page, const Slices& slices) {
  using Row = MessageRow;
  const Selection selection{
      .columns = columns(&Row::send_ns, &Row::recv_ns, &Row::send_track, &Row::recv_track)};
  const auto is_exact = [&](const Row& row) {
    return slices.is_exact(row.send_track) || slices.is_exact(row.recv_track);
  };
  const std::int64_t total = page.reader.rows(Row::kTable);
  std::int64_t exact = 0;
  for (Scan<Row> rows(page.reader, selection); const Row* row = rows.next();)
    exact += is_exact(*row);
  const double exact_share = analysis::ratio(page.most(kArrowBudget), exact);
  const double other_share = analysis::ratio(page.most(kArrowSampleBudget), total - exact);
  Integers sent, flight, from, to;
  std::int64_t previous = 0;
  double draw = 0;
  for (Scan<Row> rows(page.reader, selection); const Row* row = rows.next();) {
    // Stepping by the golden ratio cannot fall in with the application's own period.
    draw += draw < 0.3819660112501051 ? 0.6180339887498949 : -0.3819660112501051;
    if (row->send_track < 0 || row->recv_track < 0) continue;
    if (draw > (is_exact(*row) ? exact_share : other_share)) continue;
    sent.push_back(bounded(row->send_ns) - std::exchange(previous, bounded(row->send_ns)));
    flight.push_back(bounded(row->recv_ns) - previous);
    from.push_back(row->send_track + 1);
    to.push_back(row->recv_track + 1);
  }
  page.put("arrows.total", total);
  page.put("arrows.step", sent);
  page.put("arrows.flight", flight);
  page.put("arrows.from", from);
  page.put("arrows.to", to);
}

}  // namespace

void add_timeline(Page& page, const Progress& progress) {
  const std::int64_t wall_ns = std::max<std::int64_t>(bounded(page.reader.run().wall_ns), 1);
  const std::vector<Period> recorded = recorded_periods(page, wall_ns);

  HeatMap heat(page, recorded, wall_ns);
  Kinds kinds(page);
  Slices slices(page, kinds);
  StepTimes steps(page, wall_ns);
  using Row = EventRow;
  Scan<Row> rows(
      page.reader,
      {.columns = columns(&Row::start_ns, &Row::duration_ns, &Row::track, &Row::name, &Row::bytes,
                          &Row::peer, &Row::calls, &Row::flag_bits, &Row::phase, &Row::site)},
      progress);
  while (const Row* row = rows.next()) {
    const Track& track = page.profile.tracks[row->track];
    const Name& name = page.profile.names[row->name];
    const bool is_range = name.activity == Activity::kRange || name.activity == Activity::kNccl;
    const std::int64_t start = bounded(row->start_ns), end = end_of(*row);
    const std::int32_t kind = kinds.count(*row);
    steps.add(*row, kinds.path(kind));
    slices.add(row->track, is_range && !track.is_stream,
               {start, end, row->calls, row->bytes, kind, row->peer,
                (row->flag_bits & schema::kFlagUnfinished) != 0});
    const HeatMap::Layer layer = layer_of(track, name);
    if (layer != HeatMap::kNone && track.rank >= 0) heat.add(layer, {start, end, track.rank});
  }
  page.put("run.wall", wall_ns);
  page.put("run.library", page.text(page.report.library));
  kinds.write();
  slices.write();
  steps.write();
  heat.write(page);
  add_gaps(page, recorded, wall_ns);
  add_tracks(page);
  add_arrows(page, slices);
}

void add_critical_path(Page& page, const Progress& progress) {
  using analysis::PathStretch;
  analysis::TracedPath path;
  if (page.report.replay)
    path = analysis::trace_critical_path(page.profile, page.profile.span, page.most(kStretchBudget),
                                         progress);
  std::int64_t end_ns = 0;
  page.put("path.gap", path.stretches, [&](const PathStretch& part) {
    return part.end_ns - part.time_ns - std::exchange(end_ns, part.end_ns);
  });
  page.put("path.duration", path.stretches, &PathStretch::time_ns);
  page.put("path.rank", path.stretches, &PathStretch::rank);
  page.put("path.label", path.stretches,
           [&](const PathStretch& part) { return page.text(part.label()); });
  page.put("path.shortest", path.shortest_ns);
}

}  // namespace rankscope::report::page
