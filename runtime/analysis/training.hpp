// The steps of a training run: how long they take, what of, and why some took longer.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/analysis/samples.hpp"

namespace rankscope::analysis {

class TrainingTime {
 public:
  // Waiting for the GPU is a part too: it is for earlier parts' work, wherever it comes.
  static constexpr std::size_t kGpuWait = std::size(kTrainingPhases), kParts = kGpuWait + 1;
  using ByPart = std::array<double, kParts>;

  explicit TrainingTime(const Profile& profile);

  // These are called in the order of time.
  void add_range(const Event& event);
  void add_gpu_wait(const Event& event);
  void add_kernel(const Event& event);
  [[nodiscard]] std::optional<Training> describe(const Samples& samples) const;

  // The rank's time in that part of its steps, the first step apart.
  [[nodiscard]] std::int64_t time_in(std::int32_t rank, TrainingPhase part) const {
    return std::llround(ranks_[rank].parts[part.index()]);
  }
  [[nodiscard]] std::int64_t count_of(std::int32_t rank, TrainingPhase part) const {
    return ranks_[rank].counts[part.index()];
  }
  // The number of the step that the rank never finished, or -1.
  [[nodiscard]] std::int64_t last_step(std::int32_t rank) const { return ranks_[rank].unfinished; }

 private:
  struct Step {
    Interval span{std::numeric_limits<std::int64_t>::max(), 0};  // on any rank
    double sum_ns = 0;
    std::int32_t ranks = 0;
    std::array<float, kParts> parts{}, kernels{};

    [[nodiscard]] std::int64_t length_ns() const { return std::llround(ratio(sum_ns, ranks)); }
  };
  struct RankState {
    std::int32_t process = kNone, track = kNone, attempt = 0;
    std::int64_t number = kNone, end_ns = 0, unfinished = kNone;
    ByPart parts{};
    std::array<std::int64_t, kParts> counts{};
  };

  Step* step_of(const RankState& rank);
  void begin_step(const Event& event);
  void explain(Training::Slow& slow, Interval span, const ByPart& usual, std::int64_t extra_ns,
               const Samples& samples) const;

  const Profile& profile_;
  std::vector<RankState> ranks_;
  std::vector<Step> steps_;  // of the last attempt, from `first_number_` on
  std::int64_t first_number_ = 0;
  std::int32_t attempt_ = 0;
};

// The part of a step that a phase is, or lies in.
std::optional<TrainingPhase> training_part(const Profile& profile, std::int32_t phase);

}  // namespace rankscope::analysis
