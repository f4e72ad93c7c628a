// One pass over the timeline gives the slices to draw and the heat map.
#include <array>
#include <cmath>
#include <utility>

#include "rankscope/schema.hpp"
#include "runtime/report/page/page.hpp"
#include "runtime/report/page/slices.hpp"

namespace rankscope::report::page {
namespace {

constexpr std::size_t kArrowBudget = 60'000;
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
  const Table windows = page.reader.read("windows");
  const Table ranks = page.reader.read("ranks", {"traced"});
  const auto traced = ranks.int32("traced");
  std::vector<Period> periods;
  const auto add = [&](std::int64_t start, std::int64_t end, std::int32_t only) {
    const std::int32_t last = only < 0 ? page.catalog.ranks.size() - 1 : only;
    for (std::int32_t rank = std::max(only, 0); rank <= last; ++rank) {
      const Period period{bounded(start), std::min(end, wall_ns), rank};
      if (traced[rank] != 0 && period.start < period.end) periods.push_back(period);
    }
  };
  if (windows.rows() == 0) add(0, wall_ns, -1);
  const auto start = windows.int64("start_ns"), end = windows.int64("end_ns");
  const auto rank = windows.int32("rank");
  for (std::size_t i = 0; i < windows.rows(); ++i) add(start[i], end[i], rank[i]);
  std::sort(periods.begin(), periods.end(), [](const Period& a, const Period& b) {
    return std::tie(a.rank, a.start) < std::tie(b.rank, b.start);
  });
  return periods;
}

void add_gaps(Page& page, const std::vector<Period>& recorded, std::int64_t wall_ns) {
  std::vector<Period> gaps;
  auto next = recorded.begin();
  for (std::int32_t rank = 0; rank < page.catalog.ranks.size(); ++rank) {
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
      : ranks_(std::max(page.catalog.ranks.size(), 1)),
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

// How a name's events are shown when they are on a host thread.
struct Role {
  bool is_range = false;
  HeatMap::Layer layer = HeatMap::kNone;
};

Rows<Role> roles_of(const Catalog& catalog) {
  Rows<Role> roles;
  for (std::int32_t row = 0; row < catalog.names.size(); ++row) {
    const std::string& category = catalog.names[row].category;
    const bool is_cuda = category == "cuda_api" || category == "sync";
    roles.add({category == "nvtx" || category == "nccl",
               category == "mpi" ? HeatMap::kMpi : (is_cuda ? HeatMap::kCuda : HeatMap::kNone)});
  }
  return roles;
}

void add_tracks(Page& page) {
  std::vector<const Catalog::Track*> tracks;
  for (std::int32_t row = -1; row < page.catalog.tracks.size(); ++row) {
    tracks.push_back(&page.catalog.tracks[row]);
  }
  page.put("tracks.rank", tracks, &Catalog::Track::rank);
  page.put("tracks.label", tracks, &Catalog::Track::label);
}

void add_arrows(Page& page) {
  const std::int64_t total = page.reader.rows("messages");
  const double kept_share = std::min(1.0, page.most(kArrowBudget) / (total + 1.0));
  Integers sent, flight, from, to;
  std::int64_t previous = 0;
  double draw = 0;
  Cursor cursor =
      page.reader.scan("messages", {.columns = {"send_ns", "recv_ns", "send_track", "recv_track"}});
  while (const Table* batch = cursor.next()) {
    const auto send = batch->int64("send_ns"), receive = batch->int64("recv_ns");
    const auto sender = batch->int32("send_track"), receiver = batch->int32("recv_track");
    for (std::size_t i = 0; i < batch->rows(); ++i) {
      // Stepping by the golden ratio cannot fall in with the application's own period.
      draw += draw < 0.3819660112501051 ? 0.6180339887498949 : -0.3819660112501051;
      if (draw > kept_share || sender[i] < 0 || receiver[i] < 0) continue;
      sent.push_back(bounded(send[i]) - std::exchange(previous, bounded(send[i])));
      flight.push_back(bounded(receive[i]) - previous);
      from.push_back(sender[i] + 1);
      to.push_back(receiver[i] + 1);
    }
  }
  page.put("arrows.total", total);
  page.put("arrows.step", sent);
  page.put("arrows.flight", flight);
  page.put("arrows.from", from);
  page.put("arrows.to", to);
}

}  // namespace

void add_timeline(Page& page, const Integers& notable_ranks, const Progress& progress) {
  const std::int64_t wall_ns = std::max<std::int64_t>(bounded(page.reader.run().wall_ns), 1);
  const std::vector<Period> recorded = recorded_periods(page, wall_ns);
  const Rows<Role> roles = roles_of(page.catalog);
  HeatMap heat(page, recorded, wall_ns);
  Slices slices(page, notable_ranks);
  Cursor cursor =
      page.reader.scan("timeline", {.columns = {"start_ns", "duration_ns", "track", "name", "bytes",
                                                "peer", "calls", "flag_bits"}});
  while (const Table* batch = cursor.next()) {
    const auto starts = batch->int64("start_ns"), duration = batch->int64("duration_ns"),
               bytes = batch->int64("bytes");
    const auto track = batch->int32("track"), name = batch->int32("name"),
               peer = batch->int32("peer"), calls = batch->int32("calls"),
               flags = batch->int32("flag_bits");
    for (std::size_t i = 0; i < batch->rows(); ++i) {
      const Catalog::Track& owner = page.catalog.tracks[track[i]];
      const Role role = owner.is_stream ? Role{false, HeatMap::kGpu} : roles[name[i]];
      const std::int64_t start = bounded(starts[i]), end = end_of(starts[i], duration[i]);
      slices.add(track[i], role.is_range,
                 {start, end, end - start, calls[i], bytes[i], end - start, name[i], peer[i],
                  (flags[i] & schema::kFlagUnfinished) != 0});
      if (role.layer != HeatMap::kNone && owner.rank >= 0) {
        heat.add(role.layer, {start, end, owner.rank});
      }
    }
    progress(share_read(cursor));
  }
  page.put("run.wall", wall_ns);
  slices.write();
  heat.write(page);
  add_gaps(page, recorded, wall_ns);
  add_tracks(page);
  add_arrows(page);
}

}  // namespace rankscope::report::page
