// Turns measurements into a few sentences on what cost the run the most.
#pragma once

#include <optional>
#include <vector>

#include "runtime/analysis/host_time.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/samples.hpp"
#include "runtime/analysis/training.hpp"
#include "runtime/analysis/workloads.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {

struct Measurements {
  const Setting& setting;
  const HostTime& host;
  const Replay& replay;
  const Samples& samples;
  const TrainingTime& training;
  const Report& report;  // complete but for its findings
};

// A finding, and how to work out what fixing it would save.
struct Loss : Finding {
  std::optional<Scenario> fix;
  std::optional<StepWatch> watch;
  std::vector<std::string> closing_evidence;  // It follows that on the saving.
  bool levels_to_peers = false;
  double share_of_ranks = 0;     // that it names
  std::int64_t extra_ns = 0;     // the work that the fix takes off each of its ranks
  bool is_of_whole_run = false;  // its cost is from the tally of waits, not from the timeline

  [[nodiscard]] bool is_late() const { return kind.starts_with("late-"); }
};

// Whether its cost is of the timeline's events alone, so that a part of the timeline can show it.
bool rests_on_events(const Loss& loss);

// One lane is the run itself, and one is for the user's own question.
constexpr std::size_t kMaxFindings = kLanes - 2;

// Their savings are still to be predicted.
std::vector<Loss> find_losses(const Measurements& measured);

// The rest is shared by the files that find each kind of loss.

// The shares of a run from which a loss is raised. share/docs/reports.md lists them.
constexpr double kWithOneCause = 0.05, kDiffuse = 0.10, kInherent = 0.20;
constexpr double kOfWallTime = 0.01;
constexpr std::size_t kMaxPerKind = 3;

inline bool contains(const Ranks& ascending, std::int32_t rank) {
  return std::ranges::binary_search(ascending, rank);
}

// Whether a rank that causes that share of all waiting has 1.6 times its due, or 70% of it.
constexpr bool stands_out(double share, double ranks) {
  return share >= std::min(0.7, 1.6 / ranks) && share > 0.25;
}

// The time there was to lose: so many ranks or GPUs, for so long.
struct Budget {
  double count;
  std::int64_t time_ns;

  [[nodiscard]] double share(std::int64_t cost_ns) const {
    return std::min(ratio(cost_ns, count * time_ns), 1.0);
  }
};

struct Findings {
  std::int64_t recorded_ns;
  std::vector<Loss> list;
  std::int64_t steps_ns = 0;  // of a training run, after its warm-up

  [[nodiscard]] bool matters(std::int64_t cost_ns, Budget budget, double least_share) const;
  // For a loss in every training step. A short trial is mostly start-up, and a real run is not.
  [[nodiscard]] bool matters_to_steps(std::int64_t cost_ns, Budget budget,
                                      double least_share) const;
  // Until it is given a fix, its saving is the bound that its cost sets.
  Loss& add(std::string kind, std::int64_t cost_ns, Budget budget);
};

void find_late_ranks(const Measurements& measured, const Workloads& workloads, Findings& findings);
// Says where the loss's ranks spend the time that the others do not, and ends its sentence.
void explain_slowness(const Measurements& measured, const Workloads& workloads, Loss& loss,
                      std::int64_t extra_ns);

void find_training_losses(const Measurements& measured, Findings& findings);
// Says where the finding's ranks, or all, spend their time in fetching batches. False if unknown.
bool explain_loader(const Measurements& measured, Finding& finding);

std::int64_t waited_on_gpus_ns(const Measurements& measured);
void find_gpu_losses(const Measurements& measured, Findings& findings);

// Fills the report's `ending`, and adds the findings that explain it. A run that ended well can
// still have NCCL calls that do not match.
void explain_ending(const Measurements& measured, Report& report);

}  // namespace rankscope::analysis
