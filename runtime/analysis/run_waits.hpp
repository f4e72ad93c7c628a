// A thinned run's waits from its start to its end: those of the timeline until the agents began
// their tally, and the tally's from then on.
#pragma once

#include <optional>
#include <vector>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

class RunWaits {
 public:
  // `early` are from Waits::before_tally().
  RunWaits(const Setting& setting, std::vector<WaitRow> early);

  // Nothing if the timeline alone shows more.
  [[nodiscard]] std::optional<WholeRunWaits> describe(const Report& report) const;
  // Holds the late ranks in `losses` against the whole run, and adds those that it alone shows.
  void judge(const Report& report, std::vector<Loss>& losses) const;

 private:
  // What some ranks cost the others.
  struct Blame {
    std::int64_t total_ns = 0, calls = 0;
    std::int64_t most_ns = 0;  // for any one of those
    // The same, less what the ranks may only have passed on, and what a GPU's other work hides.
    std::int64_t own_ns = 0;
    const WaitRow* longest = nullptr;
    const WaitRow* chief = nullptr;
  };

  void count_idle_polling();
  void keep_losses_only();
  [[nodiscard]] Blame blame(const Ranks& ranks, const Report& report) const;
  [[nodiscard]] bool is_culprit(const Ranks& ranks, const Blame& blame) const;

  const Setting& setting_;
  const Profile& profile_;
  std::vector<WaitRow> rows_;
  std::vector<std::int64_t> waited_ns_, caused_ns_;  // by rank
  std::int64_t total_ns_ = 0;
};

}  // namespace rankscope::analysis
