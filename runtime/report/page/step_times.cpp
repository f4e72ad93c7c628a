#include "runtime/report/page/step_times.hpp"

#include <algorithm>
#include <utility>

namespace rankscope::report::page {
namespace {

constexpr std::size_t kStepBudget = 200'000;
constexpr std::size_t kMaxPeriods = 1200;
constexpr std::int64_t kFewestSteps = 5;

const analysis::PhaseTime* step_phase(const analysis::Report& report) {
  const analysis::PhaseTime* step = nullptr;
  for (const analysis::PhaseTime& phase : report.phases) {
    if (report.training && (phase.path == "step" || phase.path.ends_with("/step"))) return &phase;
    if (phase.calls >= kFewestSteps * report.traced_ranks &&
        (step == nullptr || phase.total.mean_ns > step->total.mean_ns))
      step = &phase;
  }
  return step;
}

}  // namespace

StepTimes::StepTimes(Page& page, std::int64_t wall_ns)
    : page_(page), ranks_(page.profile.ranks.size()) {
  const analysis::PhaseTime* phase = step_phase(page.report);
  if (phase == nullptr) return;
  path_ = page.text(phase->path);
  const auto ranks = std::max<std::size_t>(page.report.traced_ranks, 1);
  const auto periods = static_cast<std::int64_t>(
      std::clamp<std::size_t>(page.most(kStepBudget) / ranks, 1, kMaxPeriods));
  if (phase->calls / static_cast<std::int64_t>(ranks) > periods) period_ns_ = wall_ns / periods + 1;
}

void StepTimes::add(const EventRow& event, std::int32_t path) {
  const Profile& profile = page_.profile;
  const std::int32_t owner = profile.tracks[event.track].rank;
  if (path_ == 0 || owner < 0 || profile.tracks[event.track].is_stream) return;
  RankSteps& rank = ranks_[owner];
  const Interval span{bounded(event.start_ns), end_of(event)};
  if (path == path_) {
    close(rank);
    const std::int64_t length = span.end_ns - span.start_ns;
    // A step that a window cuts lacks some of its calls, which would pass for work.
    if (profile.recorded_ns(owner, span) < length ||
        (event.flag_bits & schema::kFlagUnfinished) != 0)
      return;
    rank.open = {owner, span.start_ns, length, length};
    rank.track = event.track;
    rank.covered_until = span.start_ns;
  } else if (event.track == rank.track && profile.names[event.name].activity == Activity::kMpi) {
    const std::int64_t from = std::max(span.start_ns, rank.covered_until);
    rank.covered_until = std::max(from, std::min(span.end_ns, rank.open.start + rank.open.length));
    rank.open.work -= rank.covered_until - from;
  }
}

void StepTimes::close(RankSteps& rank) {
  if (std::exchange(rank.track, kNone) == kNone) return;
  if (rank.kept.empty() || rank.kept.back().start / period_ns_ != rank.open.start / period_ns_)
    return rank.kept.push_back(rank.open);
  has_dropped_ = true;
  if (rank.open.length > rank.kept.back().length) rank.kept.back() = rank.open;
}

void StepTimes::write() {
  std::vector<Step> steps;
  for (RankSteps& rank : ranks_) {
    close(rank);
    steps.insert(steps.end(), rank.kept.begin(), rank.kept.end());
  }
  page_.put("steps.rank", steps, &Step::rank);
  page_.put("steps.start", steps, &Step::start);
  page_.put("steps.duration", steps, &Step::length);
  page_.put("steps.work", steps, &Step::work);
  page_.put("steps.path", path_);
  page_.put("steps.periodNs", has_dropped_ ? period_ns_ : 0);
}

}  // namespace rankscope::report::page
