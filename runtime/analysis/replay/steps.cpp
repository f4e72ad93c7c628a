#include "runtime/analysis/replay/steps.hpp"

#include <fmt/format.h>

#include <cmath>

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
    for (std::size_t bin = 0; bin < kMaxBins; bin += 2)
      bins_[bin / 2] = sum_of(std::span(bins_).subspan(bin, 2));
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

StepWatch::Bin StepWatch::sum_of(std::span<const Bin> bins) {
  Bin all;
  for (const Bin& bin : bins) all = {all.late_ns + bin.late_ns, all.peer_ns + bin.peer_ns};
  return all;
}

bool StepWatch::needs_factor_per_step() const {
  constexpr double kNotable = 0.03;
  const Bin all = sum_of(bins_);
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

// A late step has over half the mean of the extra work. A call may come several times a step, with
// much or little work before it, so its rounds count by the peers' work.
double StepWatch::late_share(std::span<const Bin> bins) const {
  const Bin all = sum_of(bins);
  const auto weight = [&](const Bin& bin) {
    return marker_.phase < 0 && all.peer_ns > 0 ? bin.peer_ns / all.peer_ns
                                                : 1.0 / std::ssize(bins);
  };
  double share = 0;
  for (const Bin& bin : bins)
    share += bin.extra_ns() > weight(bin) * all.extra_ns() / 2 ? weight(bin) : 0;
  return share;
}

StepWatch::Course StepWatch::course() const {
  constexpr double kMost = 0.799, kFew = 0.1;  // Four fifths must pass, however they are rounded.
  constexpr std::size_t kFewestSteps = 3;
  const std::int64_t steps = std::ranges::max(steps_) + (marker_.phase >= 0 ? 1 : 0);
  std::vector<Bin> bins = bins_;
  bins.resize((steps + steps_per_bin_ - 1) / steps_per_bin_);
  const double total_ns = sum_of(bins).extra_ns();
  if (bins.size() < kFewestSteps || total_ns <= 0) return {};

  // This is where one step up from nothing fits the series best, by least squares.
  std::size_t first = 0;
  double best = 0;
  double rest_ns = total_ns;
  for (std::size_t bin = 0; bin + kFewestSteps <= bins.size(); rest_ns -= bins[bin++].extra_ns()) {
    const double fit = rest_ns > 0 ? rest_ns * rest_ns / static_cast<double>(bins.size() - bin) : 0;
    if (fit > best) std::tie(best, first) = std::pair(fit, bin);
  }
  const std::string of_steps = fmt::format(" of {} {}", os::format_count(steps), steps_name_);
  const std::span<const Bin> since = std::span(bins).subspan(first);
  if (ratio(first, bins.size()) > kFew && sum_of(since).extra_ns() >= kMost * total_ns &&
      late_share(since) >= kMost) {
    return {"began", fmt::format("It began after the first {}{}, and has lasted since.",
                                 os::format_count(first * steps_per_bin_), of_steps)};
  }
  const double late = late_share(bins);
  const std::string where = marker_.phase >= 0
                                ? os::format_count(std::llround(late * steps)) + of_steps
                                : os::format_percent(late) + of_steps + ", by their work";
  if (late >= kMost) return {"steady", "It is steady: the extra work is in " + where + "."};
  return {"intermittent", "It comes and goes: the extra work is in " + where + "."};
}

}  // namespace rankscope::analysis
