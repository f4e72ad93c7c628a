#include "runtime/analysis/training.hpp"

#include <cmath>
#include <map>
#include <numeric>

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kMaxSteps = 1 << 20;
constexpr std::size_t kSlowSteps = 5, kCurvePoints = 200;
constexpr double kSlowOverMedian = 1.5;
constexpr std::size_t kOwnPart = TrainingPhase("step").index();

std::string part_name(std::size_t part) {
  if (part == TrainingTime::kGpuWait) return "GPU wait";
  return part == kOwnPart ? "other" : std::string(kTrainingPhases[part].key);
}

std::int64_t quantile(const std::vector<std::int64_t>& ascending, double share) {
  return ascending[static_cast<std::size_t>(std::ceil(share * std::ssize(ascending))) - 1];
}

}  // namespace

std::optional<TrainingPhase> training_part(const Profile& profile, std::int32_t phase) {
  for (; phase >= 0; phase = profile.phases[phase].parent) {
    if (const auto part = profile.names[profile.phases[phase].name].training) return part;
  }
  return std::nullopt;
}

TrainingTime::TrainingTime(const Profile& profile)
    : profile_(profile), ranks_(profile.ranks.size()) {}

TrainingTime::Step* TrainingTime::step_of(const RankState& rank) {
  const std::int64_t index = rank.number - first_number_;
  if (rank.attempt != attempt_ || index < 0 || index >= kMaxSteps) return nullptr;
  steps_.resize(std::max<std::size_t>(steps_.size(), index + 1));
  return &steps_[index];
}

void TrainingTime::begin_step(const Event& event) {
  RankState& rank = ranks_[event.rank];
  const std::int32_t process = profile_.tracks[event.track].process;
  // torchrun has started the rank again, and it counts from 0.
  if (rank.process >= 0 && process != rank.process && ++rank.attempt > attempt_) {
    attempt_ = rank.attempt;
    steps_.clear();
  }
  const std::int64_t number =
      event.payload >= 0 && event.payload < 1e15 ? std::llround(event.payload) : kNone;
  if (steps_.empty()) first_number_ = std::max(number - 1, 0L);
  rank.process = process;
  rank.track = event.track;
  rank.number = number;
  rank.end_ns = event.unfinished() ? 0 : event.end_ns;
  rank.unfinished = event.unfinished() ? number : kNone;
  // A step that only touches a window has none of its parts.
  if (2 * profile_.recorded_ns(event.rank, {event.start_ns, event.end_ns}) < event.duration_ns)
    rank.end_ns = 0;
  Step* step = rank.end_ns != 0 ? step_of(rank) : nullptr;
  if (step == nullptr) return;
  step->span = {std::min(step->span.start_ns, event.start_ns),
                std::max(step->span.end_ns, event.end_ns)};
  step->sum_ns += event.duration_ns;
  step->parts[kOwnPart] += static_cast<float>(event.duration_ns);
  ++step->ranks;
}

void TrainingTime::add_range(const Event& event) {
  const std::optional<TrainingPhase> kind = profile_.names[event.name].training;
  if (!kind || kind == TrainingPhase("evaluation")) return;
  if (kind == TrainingPhase("step")) return begin_step(event);
  RankState& rank = ranks_[event.rank];
  const bool is_in_step = event.track == rank.track && event.start_ns < rank.end_ns;
  // Checkpoints are often saved between epochs.
  if (!event.unfinished() && (is_in_step ? rank.number > 0 : kind == TrainingPhase("checkpoint"))) {
    rank.parts[kind->index()] += event.duration_ns;
    // A graph's backward half is compiled when it is first needed, which is no second time.
    if (training_part(profile_, event.phase) != TrainingPhase("backward"))
      ++rank.counts[kind->index()];
  }
  Step* step = is_in_step ? step_of(rank) : nullptr;
  if (step == nullptr) return;
  step->parts[kind->index()] += static_cast<float>(event.duration_ns);
  step->parts[training_part(profile_, event.phase).value_or(TrainingPhase("step")).index()] -=
      static_cast<float>(event.duration_ns);
}

void TrainingTime::add_gpu_wait(const Event& event) {
  const RankState& rank = ranks_[event.rank];
  Step* step = event.track == rank.track && event.start_ns < rank.end_ns ? step_of(rank) : nullptr;
  if (step == nullptr) return;
  const std::optional<TrainingPhase> part = training_part(profile_, event.phase);
  step->parts[part ? part->index() : kOwnPart] -= static_cast<float>(event.duration_ns);
  step->parts[kGpuWait] += static_cast<float>(event.duration_ns);
}

// It counts for the step in which it runs, which is a later one where the host is ahead.
void TrainingTime::add_kernel(const Event& event) {
  const RankState& rank = ranks_[event.rank];
  const std::optional<TrainingPhase> part = training_part(profile_, event.phase);
  if (!part || part == TrainingPhase("evaluation") || rank.end_ns == 0) return;
  // What follows the last step has the phase `step` too.
  if (part == TrainingPhase("step") && event.start_ns >= rank.end_ns) return;
  if (Step* step = step_of(rank))
    step->kernels[part->index()] += static_cast<float>(event.duration_ns);
}

std::optional<Training> TrainingTime::describe(const Samples& samples) const {
  std::vector<std::size_t> seen;
  std::vector<std::int64_t> lengths;
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    if (steps_[index].ranks == 0) continue;
    seen.push_back(index);
    lengths.push_back(steps_[index].length_ns());
  }
  if (seen.empty()) return std::nullopt;
  Training training{.steps = std::ssize(seen), .restarts = attempt_};
  const std::size_t per_point = (seen.size() - 1) / kCurvePoints + 1;
  for (std::size_t first = 0; first < seen.size(); first += per_point) {
    std::vector<std::int64_t> part(lengths.begin() + first,
                                   lengths.begin() + std::min(first + per_point, seen.size()));
    std::ranges::sort(part);
    training.curve.push_back(
        {first_number_ + static_cast<std::int64_t>(seen[first]), quantile(part, 0.5), part.back()});
  }

  // The first step, and those after it that are still far slower than the rest.
  std::vector<std::int64_t> sorted = lengths;
  std::ranges::sort(sorted);
  std::size_t warm = 0;
  while (first_number_ + seen[0] == 0 && warm + 1 < seen.size() &&
         (warm == 0 || (lengths[warm] > 2 * quantile(sorted, 0.5) && warm < seen.size() / 4))) {
    training.warm_up_ns += lengths[warm++];
  }
  training.warm_up_steps = static_cast<std::int64_t>(warm);
  sorted.assign(lengths.begin() + warm, lengths.end());
  const std::vector<std::size_t> slowest = largest(sorted, kSlowSteps);
  std::ranges::sort(sorted);
  training.median_ns = quantile(sorted, 0.5);
  training.p90_ns = quantile(sorted, 0.9);
  training.p99_ns = quantile(sorted, 0.99);
  training.max_ns = sorted.back();

  ByPart sums{};
  ByPart usual{};
  ByPart kernels{};
  double usual_steps = 0;
  for (std::size_t at = warm; at < seen.size(); ++at) {
    const Step& step = steps_[seen[at]];
    const bool is_usual = lengths[at] <= training.median_ns;
    usual_steps += is_usual ? 1 : 0;
    for (std::size_t part = 0; part < kParts; ++part) {
      sums[part] += step.parts[part] / step.ranks;
      kernels[part] += step.kernels[part] / step.ranks;
      usual[part] += is_usual ? step.parts[part] / step.ranks : 0;
    }
  }
  for (double& ns : usual) ns /= usual_steps;
  const double all_ns = std::accumulate(sums.begin(), sums.end(), 0.0);
  for (std::size_t turn = 1; turn <= kParts; ++turn) {
    const std::size_t part = turn % kParts;
    if (sums[part] > 0)
      training.parts.push_back({part_name(part), std::llround(sums[part] / std::ssize(sorted)),
                                ratio(sums[part], all_ns),
                                std::llround(kernels[part] / std::ssize(sorted))});
  }
  for (const std::size_t at : slowest) {
    const Step& step = steps_[seen[warm + at]];
    if (step.length_ns() < kSlowOverMedian * training.median_ns) break;
    Training::Slow& slow = training.slowest.emplace_back(Training::Slow{
        {}, first_number_ + static_cast<std::int64_t>(seen[warm + at]), step.length_ns()});
    explain(slow, step.span, usual, step.length_ns() - training.median_ns, samples);
  }
  return training;
}

// The cause is the part in which one rank spent longest beyond the usual, without waiting.
void TrainingTime::explain(Training::Slow& slow, Interval span, const ByPart& usual,
                           std::int64_t extra_ns, const Samples& samples) const {
  constexpr double kExplains = 0.3;
  std::map<std::pair<std::int32_t, std::size_t>, double> own_ns;
  std::map<std::int32_t, std::int64_t> waited_until_ns;  // by track, since such calls nest
  const Selection selection{columns(&EventRow::start_ns, &EventRow::duration_ns, &EventRow::rank,
                                    &EventRow::track, &EventRow::name, &EventRow::phase),
                            span.start_ns, span.end_ns};
  for (Scan<EventRow> rows(profile_.reader, selection); const EventRow* row = rows.next();) {
    if (row->rank < 0 || row->track != ranks_[row->rank].track) continue;
    const Name& name = profile_.names[row->name];
    const bool waits = name.activity == Activity::kMpi || name.activity == Activity::kNccl ||
                       name.activity == Activity::kCuda;
    if (!waits && !name.training) continue;
    const std::int64_t end_ns = std::min(row->start_ns + row->duration_ns, span.end_ns);
    std::int64_t start_ns = std::max(row->start_ns, span.start_ns);
    if (waits)
      start_ns = std::max(start_ns, std::exchange(waited_until_ns[row->track],
                                                  std::max(end_ns, waited_until_ns[row->track])));
    const auto ns = static_cast<double>(std::max(end_ns - start_ns, 0L));
    if (name.training) own_ns[{row->rank, name.training->index()}] += ns;
    if (const auto outer = training_part(profile_, row->phase))
      own_ns[{row->rank, outer->index()}] -= ns;
  }
  double most_ns = kExplains * extra_ns;
  std::optional<TrainingPhase> cause;
  for (const auto& [key, ns] : own_ns) {
    if (ns - usual[key.second] <= most_ns) continue;
    most_ns = ns - usual[key.second];
    slow.rank = key.first;
    cause = TrainingPhase::at(key.second);
  }
  if (!cause) return;
  slow.part = part_name(cause->index());
  static_cast<Spot&>(slow) = samples
                                 .locate({slow.rank}, span,
                                         [&](const SampleRow& sample) {
                                           const CallPaths::Frame& path =
                                               samples.paths()[sample.stack];
                                           if (cause == TrainingPhase("data"))
                                             return path.is_fetching;
                                           return samples.is_main(sample) && !path.is_in_mpi &&
                                                  training_part(profile_, sample.phase) == cause;
                                         })
                                 .spot;
}

}  // namespace rankscope::analysis
