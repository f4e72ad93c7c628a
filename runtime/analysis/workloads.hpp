// How long each rank works in each phase, on the host and on its GPU.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "runtime/analysis/replay/replay.hpp"

namespace rankscope::analysis {

class Workloads {
 public:
  struct Slot {
    std::int32_t phase = kNone;
    Piece::Use use = Piece::Use::kHostWork;

    static Slot of(const Piece& piece) { return {piece.phase, piece.use}; }
    auto operator<=>(const Slot&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  // The work of some ranks in one slot, against that of their peers.
  struct Excess {
    Slot slot;
    std::int64_t own_ns = 0, others_ns = 0;  // means

    [[nodiscard]] std::int64_t extra_ns() const { return own_ns - others_ns; }
  };
  enum class Target : std::uint8_t { kPeers, kMean };

  Workloads(const Setting& setting, const Replay& replay);

  // Those that work can be compared between: the traced ranks, less any servers.
  [[nodiscard]] const Ranks& peers() const { return peers_; }
  [[nodiscard]] std::int64_t of(std::int32_t rank, Slot slot) const;
  [[nodiscard]] std::vector<Slot> slots() const;
  // Largest first. Ranks are ascending, here and below.
  [[nodiscard]] std::vector<Excess> excesses(const Ranks& ranks) const;
  // In those slots, the ranks work no longer than the median of the others, or as long as the mean
  // of all.
  [[nodiscard]] Scenario level(const Ranks& ranks, const std::vector<Slot>& slots,
                               Target target) const;
  // Steps are told by the nearest phase that the ranks and their peers repeat alike, or else by the
  // call that they are waited for in. Nothing if neither does.
  [[nodiscard]] std::optional<StepWatch> watch(const Ranks& ranks, Slot slot) const;

 private:
  const Setting& setting_;
  const Replay& replay_;
  Ranks peers_;
  std::map<Slot, std::map<std::int32_t, std::int64_t>> times_;  // then by rank
};

}  // namespace rankscope::analysis
