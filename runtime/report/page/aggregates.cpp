// The communication matrix, the flame graph and the metric plots, each within a budget.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "runtime/report/page/page.hpp"

namespace rankscope::report::page {
namespace {

constexpr std::size_t kCellBudget = 150'000;
constexpr std::size_t kFrameBudget = 30'000;
constexpr std::size_t kPhaseBudget = 256;
constexpr std::size_t kPlotBudget = 96;
constexpr std::size_t kMaxLines = 8;
constexpr std::int64_t kPlotBins = 480;

// Sums by rank and a second key. Over budget, neighbouring ranks are grouped in twos, fours, ...
class RankGrid {
 public:
  RankGrid(std::size_t budget, bool column_is_rank)
      : budget_(budget), column_is_rank_(column_is_rank) {}

  void add(std::uint32_t rank, std::uint32_t column, std::int64_t amount, std::int64_t count) {
    add_to(rank, column, shift_, {bounded(amount), bounded(count)});
    while (cells_.size() > budget_ && shift_ < 30) {
      ++shift_;
      for (const auto& [key, sums] : std::exchange(cells_, {})) add_to(key >> 32U, key, 1, sums);
    }
  }

  void write(Page& page, const std::string& as) const {
    using Cell = std::pair<std::uint64_t, Sums>;
    std::vector<Cell> cells(cells_.begin(), cells_.end());
    std::sort(cells.begin(), cells.end());
    page.put(as + ".row", cells, [](const Cell& cell) { return cell.first >> 32U; });
    page.put(as + ".column", cells, [](const Cell& cell) { return cell.first & 0xffffffffU; });
    page.put(as + ".amount", cells, [](const Cell& cell) { return cell.second.first; });
    page.put(as + ".count", cells, [](const Cell& cell) { return cell.second.second; });
    page.put(as + ".group", std::int64_t{1} << shift_);
  }

 private:
  using Sums = std::pair<std::int64_t, std::int64_t>;

  void add_to(std::uint32_t row, std::uint32_t column, unsigned shift, const Sums& more) {
    Sums& sums =
        cells_[std::uint64_t{row >> shift} << 32U | column >> (column_is_rank_ ? shift : 0)];
    sums = {bounded(sums.first + more.first), bounded(sums.second + more.second)};
  }

  std::size_t budget_;
  bool column_is_rank_;
  unsigned shift_ = 0;
  std::unordered_map<std::uint64_t, Sums> cells_;
};

// Stores the heaviest rows of a tree, numbered from 1 under a root of 0. Gives each row's number,
// or that of its nearest ancestor that was kept.
Rows<std::int32_t> put_pruned(Page& page, const std::string& as, const Tree& tree,
                              const Rows<double>& own, std::size_t most) {
  std::vector<double> totals(tree.size());
  for (std::int32_t row = 0; row < std::ssize(tree); ++row) {
    for (std::int32_t at = row; at >= 0 && own[row] > 0; at = tree[at].parent)
      totals[at] += own[row];
  }
  std::vector<double> ranked = totals;
  std::sort(ranked.rbegin(), ranked.rend());
  const double least = ranked.size() > most ? ranked[most] : 0;

  Rows<std::int32_t> numbers(tree.size());
  std::vector<std::int32_t> kept;
  for (std::int32_t row = 0; row < std::ssize(tree); ++row) {
    if (totals[row] <= least) continue;
    kept.push_back(row);
    numbers[row] = static_cast<std::int32_t>(kept.size());
  }
  for (std::int32_t row = 0; row < std::ssize(tree); ++row) {
    std::int32_t at = row;
    while (at >= 0 && numbers[at] == 0) at = tree[at].parent;
    numbers[row] = numbers[at];
  }
  page.put(as + ".name", kept, [&](std::int32_t row) { return page.name(tree[row].name); });
  page.put(as + ".parent", kept, [&](std::int32_t row) { return numbers[tree[row].parent]; });
  return numbers;
}

template <typename Visit>
void each_sample(const Reader& reader, Visit visit) {
  const Selection selection{.columns = columns(&SampleRow::rank, &SampleRow::phase,
                                               &SampleRow::stack, &SampleRow::weight_ns)};
  for (Scan<SampleRow> rows(reader, selection); const SampleRow* row = rows.next();) {
    if (row->rank >= 0 && row->weight_ns > 0)
      visit(row->rank, row->phase, row->stack, bounded(row->weight_ns));
  }
}

// The lowest, mean and highest value in each bin of time.
struct Curve {
  struct Bin {
    double low = NAN, high = NAN, sum = 0, count = 0;
  };

  // A straight line up to a new sample, from the one before.
  void add(std::int64_t first, std::int64_t last, double from, double to) {
    for (std::int64_t at = std::min(first + 1, last); at <= last; ++at) {
      const double value = at == last ? to : from + (to - from) * (at - first) / (last - first);
      Bin& bin = bins[at];
      bin = {std::fmin(bin.low, value), std::fmax(bin.high, value), bin.sum + value, bin.count + 1};
    }
  }

  std::vector<Bin> bins = std::vector<Bin>(kPlotBins);
};

// One metric: a line for each series while they are few, and otherwise their range and mean.
// A counter is shown as its increase per second.
class Plot {
 public:
  explicit Plot(const model::Name& name) : name_(name) {}

  void add(const MetricRow& sample, std::int64_t bin_ns) {
    const auto entry = latest_.try_emplace(Series::of(sample), sample).first;
    const MetricRow before = std::exchange(entry->second, sample);
    double from = before.value, to = sample.value;
    if (name_.is_counter()) {
      if (sample.time_ns <= before.time_ns || to < from) return;
      from = to = (to - from) * 1e9 / (sample.time_ns - before.time_ns);
    }
    const auto bin = [&](std::int64_t time) { return std::min(time / bin_ns, kPlotBins - 1); };
    const std::int64_t first = bin(before.time_ns), last = bin(sample.time_ns);
    all_.add(first, last, from, to);
    if (!is_banded()) lines_[Series::of(sample)].add(first, last, from, to);
    if (!(to <= peak_.value)) {
      peak_ = sample;
      peak_.value = to;
    }
  }

  [[nodiscard]] const model::Name& name() const { return name_; }
  [[nodiscard]] bool is_banded() const { return latest_.size() > kMaxLines; }
  [[nodiscard]] std::size_t series() const { return latest_.size(); }
  [[nodiscard]] Series peak() const { return Series::of(peak_); }

  // Appends the lines' labels and values, and gives how many lines there are.
  template <typename Label>
  std::size_t append(Texts& labels, std::vector<double>& values, Label label) const {
    const auto add = [&](std::string text, const Curve& curve, auto get) {
      labels.push_back(std::move(text));
      for (const Curve::Bin& bin : curve.bins) values.push_back(std::invoke(get, bin));
    };
    const auto mean = [](const Curve::Bin& bin) { return bin.sum / bin.count; };
    if (!is_banded()) {
      for (const auto& [series, curve] : lines_) add(label(series), curve, mean);
      return lines_.size();
    }
    add("highest", all_, &Curve::Bin::high);
    add("mean", all_, mean);
    add("lowest", all_, &Curve::Bin::low);
    return 3;
  }

 private:
  const model::Name& name_;
  std::map<Series, MetricRow> latest_;
  std::map<Series, Curve> lines_;
  Curve all_;
  MetricRow peak_{.value = NAN};
};

}  // namespace

void add_traffic(Page& page) {
  RankGrid grid(page.most(kCellBudget), true);
  for (Scan<TrafficRow> rows(page.reader); const TrafficRow* row = rows.next();) {
    if (!page.profile.ranks.has(row->source) || !page.profile.ranks.has(row->dest)) continue;
    grid.add(row->source, row->dest, row->bytes, row->messages);
  }
  grid.write(page, "traffic");
}

void add_flame_graph(Page& page) {
  // A function's lines are one frame here.
  Tree stacks;
  Rows<std::int32_t> joined(page.profile.stacks.size(), kNone);
  std::unordered_map<std::uint64_t, std::int32_t> known;
  for (std::int32_t row = 0; joined.has(row); ++row) {
    const TreeRow frame{page.profile.stacks[row].name, joined[page.profile.stacks[row].parent]};
    const auto [entry, is_new] =
        known.try_emplace(pair_key(frame.name, frame.parent), stacks.size());
    if (is_new) stacks.add(frame);
    joined[row] = entry->second;
  }
  Rows<double> by_stack(stacks.size());
  Rows<double> by_phase(page.profile.phases.size());
  each_sample(page.reader, [&](auto, std::int32_t phase, std::int32_t stack, std::int64_t weight) {
    by_stack[joined[stack]] += weight;
    by_phase[phase] += weight;
  });
  const auto frames = put_pruned(page, "frames", stacks, by_stack, page.most(kFrameBudget));
  const auto phases =
      put_pruned(page, "phases", page.profile.phases, by_phase, page.most(kPhaseBudget - 1));
  RankGrid grid(page.most(kCellBudget), false);
  each_sample(page.reader, [&](auto rank, auto phase, auto stack, auto weight) {
    grid.add(rank, frames[joined[stack]] * kPhaseBudget + phases[phase], weight, 1);
  });
  grid.write(page, "samples");
  page.put("samples.phases", kPhaseBudget);
}

void add_metrics(Page& page) {
  const Profile& profile = page.profile;
  const std::int64_t bin_ns = bounded(page.reader.run().wall_ns) / kPlotBins + 1;
  // Names that differ only in their domain, which is the device, share a plot.
  std::map<std::string_view, Plot> plots;
  std::set<std::string_view> left_out;
  each_metric_sample(profile, {}, [&](const MetricRow& sample) {
    const model::Name& name = profile.names[sample.name];
    if (plots.size() < page.most(kPlotBudget) || plots.contains(name.text)) {
      plots.try_emplace(name.text, name).first->second.add(sample, bin_ns);
    } else {
      left_out.insert(name.text);
    }
  });

  const auto label = [&](const Series& series) {
    const std::string device = device_label(profile, series);
    return (series.rank >= 0 ? fmt::format("rank {}", series.rank)
                             : profile.nodes[series.node].hostname) +
           (device.empty() ? "" : " " + device);
  };
  Texts labels;
  std::vector<double> values;
  using Entry = decltype(plots)::value_type;
  page.put("plots.lines", plots,
           [&](const Entry& e) { return e.second.append(labels, values, label); });
  page.put("plots.name", plots, [&](const Entry& e) { return e.second.name().text; });
  page.put("plots.unit", plots, [&](const Entry& e) { return e.second.name().unit; });
  page.put("plots.isRate", plots, [&](const Entry& e) { return e.second.name().is_counter(); });
  page.put("plots.isBanded", plots, [](const Entry& e) { return e.second.is_banded(); });
  page.put("plots.series", plots, [](const Entry& e) { return e.second.series(); });
  page.put("plots.peak", plots, [&](const Entry& e) { return label(e.second.peak()); });
  page.put("plots.leftOut", left_out.size());
  page.put("plots.bins", kPlotBins);
  page.put("plots.binNs", bin_ns);
  page.put("curves.label", labels);
  page.put("curves.values", values);
}

}  // namespace rankscope::report::page
