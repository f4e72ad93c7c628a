// The communication matrix, the flame graph and the metric plots, each within a budget.
#include <fmt/core.h>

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
  std::vector<std::int32_t> parents(tree.size());
  for (std::int32_t row = 0; row < tree.size(); ++row) parents[row] = tree.parent(row);
  std::vector<double> totals(tree.size());
  for (std::int32_t row = 0; row < tree.size(); ++row) {
    for (std::int32_t at = row; at >= 0 && own[row] > 0; at = parents[at]) totals[at] += own[row];
  }
  std::vector<double> ranked = totals;
  std::sort(ranked.rbegin(), ranked.rend());
  const double least = ranked.size() > most ? ranked[most] : 0;

  auto numbers = filled_rows<std::int32_t>(tree.size());
  std::vector<std::int32_t> kept;
  for (std::int32_t row = 0; row < tree.size(); ++row) {
    if (totals[row] <= least) continue;
    kept.push_back(row);
    numbers[row] = static_cast<std::int32_t>(kept.size());
  }
  for (std::int32_t row = 0; row < tree.size(); ++row) {
    std::int32_t at = row;
    while (at >= 0 && numbers[at] == 0) at = parents[at];
    numbers[row] = numbers[at];
  }
  page.put(as + ".name", kept, [&](std::int32_t row) { return page.name(tree.name(row)); });
  page.put(as + ".parent", kept, [&](std::int32_t row) { return numbers[parents[row]]; });
  return numbers;
}

template <typename Visit>
void each_sample(const Reader& reader, Visit visit) {
  Cursor cursor = reader.scan("samples", {.columns = {"rank", "phase", "stack", "weight_ns"}});
  while (const Table* batch = cursor.next()) {
    const auto rank = batch->int32("rank"), phase = batch->int32("phase"),
               stack = batch->int32("stack");
    const auto weight = batch->int64("weight_ns");
    for (std::size_t i = 0; i < batch->rows(); ++i) {
      if (rank[i] >= 0) visit(rank[i], phase[i], stack[i], bounded(weight[i]));
    }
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
  explicit Plot(const Catalog::Name& name) : name_(name) {}

  void add(const MetricSample& sample, std::int64_t bin_ns) {
    const auto entry = latest_.try_emplace(sample.series, sample).first;
    const MetricSample before = std::exchange(entry->second, sample);
    double from = before.value, to = sample.value;
    if (name_.is_counter) {
      if (sample.time_ns <= before.time_ns || to < from) return;
      from = to = (to - from) * 1e9 / (sample.time_ns - before.time_ns);
    }
    const auto bin = [&](std::int64_t time) { return std::min(time / bin_ns, kPlotBins - 1); };
    const std::int64_t first = bin(before.time_ns), last = bin(sample.time_ns);
    all_.add(first, last, from, to);
    if (!is_banded()) lines_[sample.series].add(first, last, from, to);
    if (!(to <= peak_.value)) peak_ = {sample.series, sample.time_ns, to};
  }

  [[nodiscard]] const Catalog::Name& name() const { return name_; }
  [[nodiscard]] bool is_banded() const { return latest_.size() > kMaxLines; }
  [[nodiscard]] std::size_t series() const { return latest_.size(); }
  [[nodiscard]] const Series& peak() const { return peak_.series; }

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
  const Catalog::Name& name_;
  std::map<Series, MetricSample> latest_;
  std::map<Series, Curve> lines_;
  Curve all_;
  MetricSample peak_{{-1, -1, -1, -1, -1}, 0, NAN};
};

}  // namespace

void add_traffic(Page& page) {
  RankGrid grid(page.most(kCellBudget), true);
  const auto is_rank = [&](std::int32_t rank) {
    return rank >= 0 && rank < page.catalog.ranks.size();
  };
  Cursor cursor = page.reader.scan("traffic");
  while (const Table* batch = cursor.next()) {
    const auto source = batch->int32("source"), dest = batch->int32("dest");
    const auto bytes = batch->int64("bytes"), messages = batch->int64("messages");
    for (std::size_t i = 0; i < batch->rows(); ++i) {
      if (is_rank(source[i]) && is_rank(dest[i]))
        grid.add(source[i], dest[i], bytes[i], messages[i]);
    }
  }
  grid.write(page, "traffic");
}

void add_flame_graph(Page& page) {
  const Tree stacks(page.reader, "stacks");
  auto by_stack = filled_rows<double>(stacks.size());
  auto by_phase = filled_rows<double>(page.catalog.phases.size());
  each_sample(page.reader, [&](auto, std::int32_t phase, std::int32_t stack, std::int64_t weight) {
    by_stack[stack] += weight;
    by_phase[phase] += weight;
  });
  const auto frames = put_pruned(page, "frames", stacks, by_stack, page.most(kFrameBudget));
  const auto phases =
      put_pruned(page, "phases", page.catalog.phases, by_phase, page.most(kPhaseBudget - 1));
  RankGrid grid(page.most(kCellBudget), false);
  each_sample(page.reader, [&](auto rank, auto phase, auto stack, auto weight) {
    grid.add(rank, frames[stack] * kPhaseBudget + phases[phase], weight, 1);
  });
  grid.write(page, "samples");
  page.put("samples.phases", kPhaseBudget);
}

void add_metrics(Page& page) {
  const Catalog& catalog = page.catalog;
  const std::int64_t bin_ns = bounded(page.reader.run().wall_ns) / kPlotBins + 1;
  // Names that differ only in their domain, which is the device, share a plot.
  std::map<std::string_view, Plot> plots;
  std::set<std::string_view> left_out;
  each_metric_sample(page.reader, catalog, {}, [&](const MetricSample& sample) {
    const Catalog::Name& name = catalog.names[sample.series.name];
    if (plots.size() < page.most(kPlotBudget) || plots.contains(name.text)) {
      plots.try_emplace(name.text, name).first->second.add(sample, bin_ns);
    } else {
      left_out.insert(name.text);
    }
  });

  const auto label = [&](const Series& series) {
    const std::string device = catalog.device_label(series);
    return (series.rank >= 0 ? fmt::format("rank {}", series.rank)
                             : catalog.hostnames[series.node]) +
           (device.empty() ? "" : " " + device);
  };
  Texts labels;
  std::vector<double> values;
  using Entry = decltype(plots)::value_type;
  page.put("plots.lines", plots,
           [&](const Entry& e) { return e.second.append(labels, values, label); });
  page.put("plots.name", plots, [&](const Entry& e) { return e.second.name().text; });
  page.put("plots.unit", plots, [&](const Entry& e) { return e.second.name().unit; });
  page.put("plots.isRate", plots, [&](const Entry& e) { return e.second.name().is_counter; });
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
