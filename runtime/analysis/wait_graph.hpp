// Who was waiting for whom when the ranks ended, from the calls and requests still open.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/last_calls.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/replay/replay.hpp"
#include "runtime/analysis/samples.hpp"

namespace rankscope::analysis {

class WaitGraph {
 public:
  WaitGraph(const Profile& profile, const HostTime& host, const Replay& replay);

  void find_missing_sites(const Samples& samples);

  [[nodiscard]] const std::vector<Ending::Blocked>& groups() const { return groups_; }
  // Only for a blocked rank.
  [[nodiscard]] const Ending::Blocked& group_of(int rank) const {
    return groups_[ends_[rank].group];
  }
  // A blocked rank ended inside a call; a stuck one had been there for a long time.
  [[nodiscard]] bool blocked(int rank) const { return ends_[rank].call.name >= 0; }
  [[nodiscard]] bool stuck(int rank) const {
    return blocked(rank) && (blocked_ns(rank) >= stuck_ns_ || is_undated(rank));
  }
  [[nodiscard]] bool is_in_io(int rank) const {
    return profile_.names[ends_[rank].call.name].category == Category("io");
  }
  [[nodiscard]] bool is_stuck_on_gpu(int rank) const {
    return rank >= 0 && stuck(rank) && (nccl_wait(rank) || gpu_work(rank).name >= 0);
  }
  [[nodiscard]] Ranks stuck_ranks() const;
  [[nodiscard]] std::int64_t blocked_ns(int rank) const;
  // A flight recorder says that a call had not finished, but not when it said so.
  [[nodiscard]] bool is_undated(int rank) const {
    const std::optional<NcclWait>& wait = ends_[rank].nccl;
    return wait && wait->call.finished == 0;
  }
  [[nodiscard]] const std::optional<NcclWait>& nccl_wait(int rank) const {
    return ends_[rank].nccl;
  }
  // The oldest that never finished. It has no name if there is none, or none is known.
  [[nodiscard]] const PendingRow& gpu_work(int rank) const { return gpu_work_[rank]; }
  [[nodiscard]] const std::optional<Finding>& mismatch() const { return mismatch_; }
  // How long all of them were in their last calls at once.
  [[nodiscard]] std::int64_t together_ns(const Ranks& ranks) const;
  // Ranks killed in mid-exchange also point at each other, so a cycle counts only if its ranks were
  // stuck together. Each rank waits for the next.
  [[nodiscard]] Ranks find_cycle() const;

 private:
  struct RankEnd {
    PendingRow call;
    std::vector<PendingRow> requests;
    std::optional<NcclWait> nccl;
    std::size_t group = 0;
    bool is_helpers = false;  // the call
  };

  // Single ranks, and lists that many ranks share, which are not copied for each.
  struct Targets {
    Ranks ranks;
    std::vector<const Ranks*> lists;
    auto operator<=>(const Targets&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  void read_pending(const HostTime& host, const Replay& replay);
  void add_call(const PendingRow& call, const Replay::Standing& standing);
  void add_gpu_waits();
  [[nodiscard]] const Ranks& members(std::int32_t comm) const;
  [[nodiscard]] bool is_collective(const PendingRow& open) const;
  const Ranks& absent_from(const PendingRow& collective);
  const Ranks& senders_on(std::int32_t comm);
  void add_targets(const PendingRow& open, Targets& targets);
  // Its source, tag and communicator, each after ", ".
  [[nodiscard]] std::string envelope(const PendingRow& open) const;
  void join_group(std::int32_t rank);

  const Profile& profile_;
  std::vector<RankEnd> ends_;
  std::vector<PendingRow> gpu_work_;
  std::optional<Finding> mismatch_;
  std::int64_t stuck_ns_;
  Ranks everyone_;
  std::map<std::array<std::int32_t, 3>, Ranks> absent_;  // by name, communicator and tag
  std::unordered_map<std::int32_t, Ranks> senders_;      // by communicator
  std::map<std::pair<std::string, Targets>, std::size_t> group_index_;
  std::vector<Ending::Blocked> groups_;
};

}  // namespace rankscope::analysis
