// What the sampled call paths say: where time goes, and what some ranks do that the others do not.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/analysis/call_paths.hpp"
#include "runtime/analysis/host_time.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/replay/replay.hpp"

namespace rankscope::analysis {

class Samples {
 public:
  // Mean time in a function and its callees.
  struct Excess : CallPaths::Located {
    std::int64_t own_ns = 0, others_ns = 0;
  };
  using Filter = std::function<bool(const SampleRow&)>;

  Samples(const Profile& profile, const HostTime& host);

  // Fills the report's `samples`, `lines` and `states`.
  void describe(Report& report) const;
  [[nodiscard]] const CallPaths& paths() const { return paths_; }

  // These read the samples again, since a total per rank and path would not be bounded.
  // Nothing where the difference could be the sampling's own noise.
  [[nodiscard]] Excess largest_excess(const Ranks& ranks) const;
  // Where those ranks spend the time that passes the filter; `own_ns` is one rank's mean.
  [[nodiscard]] Excess locate(const Ranks& ranks, Interval span, const Filter& filter) const;
  // Where each rank's main thread was from that time on.
  [[nodiscard]] std::vector<Spot> whereabouts(
      const std::vector<std::pair<std::int32_t, std::int64_t>>& ranks_since) const;
  // For each pair_key(rank, folded phase), the function with the most time there, or nothing.
  [[nodiscard]] std::vector<std::string> hottest_outside_mpi(
      const FoldedPhases& phases, const std::vector<std::uint64_t>& places) const;

  // The thread whose time is its rank's, as a wrapper's or a helper's is not.
  [[nodiscard]] bool is_main(const SampleRow& sample) const { return is_main_[sample.track] != 0; }
  [[nodiscard]] std::int64_t collecting_ns(std::int32_t rank) const { return collecting_ns_[rank]; }
  [[nodiscard]] std::int64_t queued_ns(std::int32_t rank) const { return queued_ns_[rank]; }

  void for_each(const Ranks& ranks, Interval span,
                const std::function<void(const SampleRow&)>& visit) const;
  [[nodiscard]] std::int64_t main_ns(const SampleRow& sample) const;

 private:
  [[nodiscard]] std::int64_t work_ns(const SampleRow& sample) const;

  const Profile& profile_;
  CallPaths paths_;
  Rows<char> is_main_;  // by track
  PathTimes work_;      // of all ranks
  std::vector<std::int64_t> collecting_ns_, queued_ns_;
  std::size_t sampled_ranks_ = 0;
  double period_ns_ = 0;  // what one sample of work stands for
};

// A shell that waits for its child would count that child's time again.
bool is_wrapper_waiting(const Profile& profile, const CallPaths& paths, const SampleRow& sample);

// By CPU time, of all threads.
std::optional<HotFunctions> find_hot_functions(const Profile& profile);

}  // namespace rankscope::analysis
