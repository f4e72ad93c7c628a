// Each rank's time inside and outside MPI, by name and by phase.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/ranking.hpp"

namespace rankscope::analysis {

class HostTime {
 public:
  explicit HostTime(const Profile& profile);

  void add_mpi_call(const Event& event);
  void add_range(const Event& event);
  // Time between polls in which the rank only waited.
  void add_idle_polling(std::int32_t rank, std::int64_t ns) { ranks_[rank].polling_ns = ns; }
  // Fills the report's `names`, `phases`, `sites`, `cpu_efficiency` and the times in its `ranks`.
  void finish(Report& report);

  // The recorded part of the time between MPI_Init and MPI_Finalize, on the rank with the most.
  [[nodiscard]] std::int64_t recorded_span_ns() const { return recorded_span_ns_; }
  // Recorded time in calls of that name that returned, over all ranks.
  [[nodiscard]] std::int64_t recorded_in(std::int32_t name) const { return recorded_in_[name]; }
  // The mean time of a rank in MPI_Init and MPI_Finalize.
  [[nodiscard]] std::int64_t startup_ns() const { return startup_ns_; }
  // Whether it has a part in the efficiencies, which a rank that never joined MPI has not.
  [[nodiscard]] bool is_judged(std::int32_t rank) const { return ranks_[rank].is_judged; }
  // Whether it has called MPI or a GPU, or opened a range, as a wrapper or a worker has not.
  [[nodiscard]] bool takes_part(std::int32_t process) const { return takes_part_[process] != 0; }
  void note_part(const Event& event) { takes_part_[profile_.tracks[event.track].process] = 1; }
  // The innermost range that the rank never left, or -1.
  [[nodiscard]] std::int32_t last_phase(std::int32_t rank) const { return ranks_[rank].last_phase; }
  // When the rank called MPI_Abort, or -1.
  [[nodiscard]] std::int64_t abort_ns(std::int32_t rank) const { return ranks_[rank].abort_ns; }

 private:
  struct InPhase {
    std::int64_t calls = 0, total_ns = 0, inner_ns = 0, mpi_ns = 0;
    [[nodiscard]] std::int64_t work_ns() const;
  };
  struct ThreadCalls {
    std::int64_t calls = 0, mpi_ns = 0;
    // The entry it used last, which saves most look-ups.
    std::int32_t phase = -1;
    InPhase* in_phase = nullptr;
  };
  struct RankState {
    // From MPI_Init's return to MPI_Finalize, for each launch of a script; -1 if it was not seen.
    std::vector<Interval> launches;
    std::int64_t open_launches = 0, seen_inits = 0, abort_ns = -1;
    std::int64_t inits = 0, init_ns = 0, finalize_ns = 0, mpi_ns = 0;  // over the whole run
    std::int64_t polling_ns = 0;
    bool is_judged = false;
    std::int32_t last_phase = -1;
  };

  InPhase& in_phase(const Event& event, std::int32_t phase);
  std::vector<NameTime> read_summary(std::size_t ranks);
  [[nodiscard]] std::vector<Interval> spans_in_mpi(std::int32_t rank) const;
  [[nodiscard]] std::vector<double> main_thread_shares() const;
  [[nodiscard]] std::vector<PhaseTime> phase_times() const;
  void add_to_site(const Event& event);
  [[nodiscard]] std::vector<SiteTime> site_times() const;

  const Profile& profile_;
  std::vector<ThreadCalls> threads_;  // by track
  std::vector<RankState> ranks_;
  std::unordered_map<std::uint64_t, InPhase> phases_;  // by rank and phase
  std::vector<std::int64_t> recorded_in_;
  Rows<char> takes_part_;                                              // by process
  Rows<std::vector<std::pair<std::int32_t, std::int32_t>>> site_ids_;  // by site: name and id
  std::int32_t site_count_ = 0;
  std::unordered_map<std::uint64_t, InPhase> at_sites_;  // by id and rank
  // /summary adds up a rank's worlds, so one world's totals come from the timeline.
  std::map<std::uint64_t, SummaryRow> totals_;  // by rank and name
  std::int64_t recorded_span_ns_ = 0, startup_ns_ = 0;
};

}  // namespace rankscope::analysis
