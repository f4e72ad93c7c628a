#include "runtime/analysis/replay/steps.hpp"

#include <fmt/core.h>

#include <numeric>

#include "runtime/os/format.hpp"

namespace rankscope::analysis {

StepWatch::StepWatch(Marker marker, std::string steps, std::vector<Side> sides, Piece watched)
    : marker_(marker),
      steps_name_(std::move(steps)),
      sides_(std::move(sides)),
      watched_(watched),
      steps_(sides_.size(), marker.phase >= 0 ? -1 : 0),
      late_weight_(ratio(1, std::ranges::count(sides_, Side::kLate))),
      peer_weight_(ratio(1, std::ranges::count(sides_, Side::kPeer))) {}

void StepWatch::add(const Piece& piece, std::int64_t step, std::int64_t length_ns,
                    Lanes& lanes_ns) {
  constexpr std::size_t kMaxBins = 1 << 16;
  const Side side = side_of(piece);
  if (step < 0 || side == Side::kNeither) return;
  for (; static_cast<std::size_t>(step / steps_per_bin_) >= kMaxBins; steps_per_bin_ *= 2) {
    bins_.resize(kMaxBins);
    for (std::size_t bin = 0; bin < kMaxBins; bin += 2) {
      bins_[bin / 2] = {bins_[bin].late_ns + bins_[bin + 1].late_ns,
                        bins_[bin].peer_ns + bins_[bin + 1].peer_ns};
    }
    bins_.resize(kMaxBins / 2);
  }
  const auto index = static_cast<std::size_t>(step / steps_per_bin_);
  if (index >= bins_.size()) bins_.resize(index + 1);
  Bin& bin = bins_[index];
  if (lane_ == 0) {
    (side == Side::kLate ? bin.late_ns : bin.peer_ns) +=
        length_ns * (side == Side::kLate ? late_weight_ : peer_weight_);
  } else if (side == Side::kLate) {
    lanes_ns[lane_] -= length_ns * ratio(std::max(bin.extra_ns(), 0.0), bin.late_ns);
  }
}

bool StepWatch::needs_factor_per_step() const {
  constexpr double kNotable = 0.03;
  Bin all;
  for (const Bin& bin : bins_) all = {all.late_ns + bin.late_ns, all.peer_ns + bin.peer_ns};
  const double factor = ratio(all.peer_ns, all.late_ns);
  double wasted_ns = 0;
  for (const Bin& bin : bins_) wasted_ns += std::max(bin.peer_ns - factor * bin.late_ns, 0.0);
  return all.extra_ns() > 0 && wasted_ns > kNotable * all.extra_ns();
}

void StepWatch::take_over(Scenario& scenario, std::size_t lane) {
  lane_ = lane;
  std::ranges::fill(steps_, marker_.phase >= 0 ? -1 : 0);
  scenario.factor = [factor = std::move(scenario.factor), this](const Piece& piece) {
    return side_of(piece) == Side::kLate ? 1 : factor(piece);
  };
}

StepWatch::Course StepWatch::course() const {
  constexpr double kMost = 0.8, kFew = 0.1;
  constexpr std::int64_t kFewestSteps = 3;
  const std::int64_t count = std::ranges::max(steps_) + (marker_.phase >= 0 ? 1 : 0);
  std::vector<double> extra_ns(bins_.size());
  std::ranges::transform(bins_, extra_ns.begin(), &Bin::extra_ns);
  extra_ns.resize((count + steps_per_bin_ - 1) / steps_per_bin_);
  const double total_ns = std::accumulate(extra_ns.begin(), extra_ns.end(), 0.0);
  if (count < kFewestSteps || total_ns <= 0) return {};

  const std::int64_t bins = std::ssize(extra_ns);
  std::int64_t first = 0;
  double best = 0;
  double rest_ns = total_ns;
  double from_first_ns = total_ns;
  for (std::int64_t bin = 0; bin + kFewestSteps <= bins; rest_ns -= extra_ns[bin++]) {
    // This is where one step up from nothing fits the series best, by least squares.
    const double fit = rest_ns > 0 ? rest_ns * rest_ns / static_cast<double>(bins - bin) : 0;
    if (fit > best) std::tie(best, first, from_first_ns) = std::tuple(fit, bin, rest_ns);
  }
  // A late step has over half the mean of the extra work.
  const auto late_from = [&](std::int64_t bin, double sum_ns) {
    const double least_ns = ratio(sum_ns, 2.0 * (bins - bin));
    return std::count_if(extra_ns.begin() + bin, extra_ns.end(),
                         [&](double ns) { return ns > least_ns; });
  };
  if (first > kFew * bins && from_first_ns >= kMost * total_ns &&
      late_from(first, from_first_ns) >= kMost * (bins - first)) {
    return {"began", fmt::format("It began after the first {} of {} {}, and has lasted since.",
                                 os::format_count(first * steps_per_bin_), os::format_count(count),
                                 steps_name_)};
  }
  const std::int64_t late = late_from(0, total_ns);
  const std::string in_steps =
      fmt::format("in {} of {} {}.", os::format_count(std::min(late * steps_per_bin_, count)),
                  os::format_count(count), steps_name_);
  if (late >= kMost * bins) return {"steady", "It is steady: the extra work is " + in_steps};
  return {"intermittent", "It comes and goes: the extra work is " + in_steps};
}

}  // namespace rankscope::analysis
