// How some ranks' extra work is spread over the steps of the run.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/analysis/replay/pieces.hpp"

namespace rankscope::analysis {

class StepWatch {
 public:
  enum class Side : std::uint8_t { kNeither, kLate, kPeer };
  // A step begins with a range of this phase, or else ends with a call of this name.
  struct Marker {
    std::int32_t phase = kNone, name = kNone;
  };
  struct Course {
    std::string pattern, sentence;
  };

  // `steps` names them, in the plural. It watches the work of that phase and use.
  StepWatch(Marker marker, std::string steps, std::vector<Side> sides, Piece watched);

  void range_began(std::int32_t rank, std::int32_t phase) {
    steps_[rank] += phase == marker_.phase ? 1 : 0;
  }
  void call_began(std::int32_t rank, std::int32_t name) {
    steps_[rank] += name == marker_.name ? 1 : 0;
  }
  [[nodiscard]] std::int64_t step_of(std::int32_t rank) const { return steps_[rank]; }
  void add(const Piece& piece, std::int64_t step, std::int64_t length_ns, Lanes& lanes_ns);

  // The rest is for after a replay.
  [[nodiscard]] Course course() const;
  // One factor would take as much work off the steps that are not late as off those that are.
  [[nodiscard]] bool needs_factor_per_step() const;
  // For another replay, in which the watch levels each step by itself, in place of the scenario.
  void take_over(Scenario& scenario, std::size_t lane);

 private:
  struct Bin {
    double late_ns = 0, peer_ns = 0;  // means over the ranks
    [[nodiscard]] double extra_ns() const { return late_ns - peer_ns; }
  };

  [[nodiscard]] Side side_of(const Piece& piece) const {
    return piece.phase == watched_.phase && piece.use == watched_.use ? sides_[piece.rank]
                                                                      : Side::kNeither;
  }
  static Bin sum_of(std::span<const Bin> bins);
  [[nodiscard]] double late_share(std::span<const Bin> bins) const;

  Marker marker_;
  std::string steps_name_;
  std::vector<Side> sides_;  // by rank
  Piece watched_;
  std::vector<std::int64_t> steps_;  // by rank
  double late_weight_, peer_weight_;
  std::vector<Bin> bins_;
  std::int64_t steps_per_bin_ = 1;
  std::size_t lane_ = 0;  // that it has taken over, if any
};

}  // namespace rankscope::analysis
