// Losses that all ranks of a training run share. One rank's own are found as its lateness.
#include <fmt/format.h>

#include <cmath>
#include <set>

#include "runtime/analysis/findings.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::analysis {
namespace {

class TrainingFinder {
 public:
  TrainingFinder(const Measurements& measured, Findings& findings)
      : measured_(measured),
        profile_(measured.setting.profile),
        findings_(findings),
        budget_{static_cast<double>(profile_.traced_ranks), measured.host.recorded_span_ns()} {}

  void find() {
    if (Loss* loss = add("data-starved", "data", kDiffuse)) {
      loss->text = fmt::format(
          "Training is starved by the data loader: {} waits {} for batches ({} of the run)", who(),
          each(*loss), os::format_percent(loss->share));
      if (explain_loader(measured_, *loss)) loss->text += ", in " + place_text(loss->spot());
      loss->text += '.';
      if (2 * findings_.steps_ns < budget_.time_ns) {
        loss->evidence.push_back(fmt::format(
            "That is {} of the steps' time, which is what a longer run would lose.",
            os::format_percent(Budget{budget_.count, findings_.steps_ns}.share(loss->cost_ns))));
      }
    }
    if (Loss* loss = add("checkpoint", "checkpoint", kWithOneCause)) {
      loss->text = fmt::format("Checkpoints stall training: {} spends {} in {} ({} of the run){}.",
                               who(), each(*loss), os::counted(fewest("checkpoint"), "checkpoint"),
                               os::format_percent(loss->share), place(*loss, "checkpoint"));
    }
    if (fewest("compile") < 2) return;
    if (Loss* loss = add("recompilation", "compile", kWithOneCause)) {
      loss->text = fmt::format(
          "torch.compile compiles again {} after the first step, which takes {} {} ({} of the "
          "run){}.",
          os::counted(fewest("compile"), "time"), who(), each(*loss),
          os::format_percent(loss->share), place(*loss, "compile"));
      loss->evidence.emplace_back(
          "`TORCH_LOGS=recompiles` says which guard failed. Shapes or values that change are the "
          "usual cause.");
    }
  }

 private:
  [[nodiscard]] std::string who() const {
    return profile_.traced_ranks > 1 ? "every rank" : "the rank";
  }
  [[nodiscard]] std::string each(const Loss& loss) const {
    return os::format_duration(std::llround(ratio(loss.cost_ns, budget_.count)));
  }

  template <typename Measure>
  std::int64_t least(Measure measure) const {
    std::int64_t lowest = std::numeric_limits<std::int64_t>::max();
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (profile_.ranks[rank].traced != 0) lowest = std::min(lowest, measure(rank));
    }
    return profile_.traced_ranks > 0 ? lowest : 0;
  }

  [[nodiscard]] std::int64_t fewest(TrainingPhase part) const {
    return least([&](std::int32_t rank) { return measured_.training.count_of(rank, part); });
  }

  Loss* add(const char* kind, TrainingPhase part, double least_share) {
    const std::int64_t each_ns =
        least([&](std::int32_t rank) { return measured_.training.time_in(rank, part); });
    const std::int64_t cost_ns =
        std::min(each_ns, budget_.time_ns) * static_cast<std::int64_t>(profile_.traced_ranks);
    // The others come now and then, so a short run says little of their share.
    const bool is_in_every_step = part == TrainingPhase("data");
    if (!(is_in_every_step ? findings_.matters_to_steps(cost_ns, budget_, least_share)
                           : findings_.matters(cost_ns, budget_, least_share)))
      return nullptr;
    Loss& loss = findings_.add(kind, cost_ns, budget_);
    std::int64_t most_ns = 0;
    for (const Pieces::Total& piece : measured_.replay.pieces()) {
      if (piece.time_ns <= most_ns ||
          profile_.names[profile_.phases[piece.phase].name].training != part)
        continue;
      most_ns = piece.time_ns;
      loss.phase = measured_.setting.phases.path(piece.phase);
    }
    // The first compilation would stay.
    if (part == TrainingPhase("compile")) return &loss;
    loss.fix = {[&profile = profile_, part](const Piece& piece) {
      return piece.use == Piece::Use::kHostWork && training_part(profile, piece.phase) == part ? 0
                                                                                               : 1;
    }};
    return &loss;
  }

  std::string place(Loss& loss, TrainingPhase part) const {
    const Samples& samples = measured_.samples;
    const Samples::Excess where = samples.locate({}, profile_.span, [&](const SampleRow& sample) {
      return samples.is_main(sample) && training_part(profile_, sample.phase) == part;
    });
    loss.set_spot(where.spot);
    if (where.own_ns == 0) return "";
    const std::int64_t there_ns =
        std::min<std::int64_t>(where.own_ns, std::llround(loss.cost_ns / budget_.count));
    if (part != TrainingPhase("compile"))
      loss.evidence.push_back(fmt::format("{} of it is there, {}.", os::format_duration(there_ns),
                                          doing_text(where.spot)));
    return ", in " + place_text(where.spot);
  }

  const Measurements& measured_;
  const Profile& profile_;
  Findings& findings_;
  Budget budget_;
};

}  // namespace

bool explain_loader(const Measurements& measured, Finding& finding) {
  constexpr std::size_t kMostNamed = 4;
  const Profile& profile = measured.setting.profile;
  const Samples& samples = measured.samples;
  std::set<std::int64_t> workers;
  const Samples::Excess where =
      samples.locate(finding.ranks, profile.span, [&](const SampleRow& sample) {
        const bool fetches = samples.paths()[sample.stack].is_fetching;
        if (fetches && !samples.is_main(sample)) workers.insert(profile.tracks[sample.track].id);
        return fetches;
      });
  if (where.own_ns == 0) return false;
  finding.set_spot(where.spot);
  std::vector<std::string> pids;
  pids.reserve(workers.size());
  for (const std::int64_t pid : workers) pids.push_back(std::to_string(pid));
  const std::string who =
      workers.empty() ? "The loader has no workers (`num_workers`), and spends"
      : finding.ranks.size() == 1 && workers.size() <= kMostNamed
          ? fmt::format("Its loader's workers (process {}) spend", os::joined(pids, ", "))
          : "A rank's loader workers spend";
  finding.evidence.push_back(fmt::format("{} {} in {}, {}.", who, os::format_duration(where.own_ns),
                                         place_text(where.spot), doing_text(where.spot)));
  return true;
}

void find_training_losses(const Measurements& measured, Findings& findings) {
  if (measured.report.training) TrainingFinder(measured, findings).find();
}

}  // namespace rankscope::analysis
