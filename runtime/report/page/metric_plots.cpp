// A plot for each metric.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "runtime/export/labels.hpp"
#include "runtime/report/page/page.hpp"

namespace rankscope::report::page {
namespace {

constexpr std::size_t kPlotBudget = 96;
constexpr std::size_t kMaxLines = 8;
constexpr std::int64_t kPlotBins = 480;
// The kernel advances counters in ticks of up to 10 ms, so a rate over less than this is noise.
constexpr std::int64_t kShortestRateNs = 100'000'000;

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
  Plot(const model::Name& name, std::int64_t bin_ns) : name_(name), bin_ns_(bin_ns) {}

  void add(const MetricRow& sample) {
    History& history = latest_.try_emplace(Series::of(sample), sample).first->second;
    most_samples_ = std::max(most_samples_, ++history.samples);
    if (!name_.is_counter()) return draw(std::exchange(history.last, sample), sample);
    history.last = sample;
    if (sample.time_ns - history.mark.time_ns < kShortestRateNs) return;
    draw(std::exchange(history.drawn, history.mark), history.mark);
    history.mark = sample;
  }

  // A counter's last period takes in the short rest after it.
  void finish() {
    for (const auto& [series, history] : latest_) {
      if (name_.is_counter() && history.last.time_ns - history.drawn.time_ns >= kShortestRateNs)
        draw(history.drawn, history.last);
    }
  }

  [[nodiscard]] std::int64_t most_samples() const { return most_samples_; }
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
  struct History {
    History(const MetricRow& first) : drawn(first), mark(first), last(first) {}

    MetricRow drawn, mark, last;
    std::int64_t samples = 0;
  };

  void draw(const MetricRow& before, const MetricRow& sample) {
    double from = before.value, to = sample.value;
    if (name_.is_counter()) {
      if (sample.time_ns <= before.time_ns || to < from) return;
      from = to = (to - from) * 1e9 / (sample.time_ns - before.time_ns);
    }
    const auto bin = [&](std::int64_t time) { return std::min(time / bin_ns_, kPlotBins - 1); };
    const std::int64_t first = bin(before.time_ns), last = bin(sample.time_ns);
    all_.add(first, last, from, to);
    if (!is_banded()) lines_[Series::of(sample)].add(first, last, from, to);
    if (!(to <= peak_.value)) {
      peak_ = sample;
      peak_.value = to;
    }
  }

  const model::Name& name_;
  std::int64_t bin_ns_, most_samples_ = 0;
  std::map<Series, History> latest_;
  std::map<Series, Curve> lines_;
  Curve all_;
  MetricRow peak_{.value = NAN};
};

}  // namespace

void add_metrics(Page& page) {
  const Profile& profile = page.profile;
  const std::int64_t bin_ns = bounded(page.reader.run().wall_ns) / kPlotBins + 1;
  // Names that differ only in their domain, which is the device, share a plot.
  std::map<std::string_view, Plot> plots;
  std::set<std::string_view> left_out;
  each_metric_sample(profile, {}, [&](const MetricRow& sample) {
    const model::Name& name = profile.names[sample.name];
    if (plots.size() < page.most(kPlotBudget) || plots.contains(name.text)) {
      plots.try_emplace(name.text, name, bin_ns).first->second.add(sample);
    } else {
      left_out.insert(name.text);
    }
  });

  for (auto& [name, plot] : plots) plot.finish();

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
  page.put("plots.samples", plots, [](const Entry& e) { return e.second.most_samples(); });
  page.put("plots.peak", plots, [&](const Entry& e) { return label(e.second.peak()); });
  page.put("plots.leftOut", left_out.size());
  page.put("plots.bins", kPlotBins);
  page.put("plots.binNs", bin_ns);
  page.put("curves.label", labels);
  page.put("curves.values", values);
}

}  // namespace rankscope::report::page
