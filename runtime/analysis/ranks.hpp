// What the small tables and the metrics say of ranks.
#pragma once

#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

// Without the times that come from the timeline. Also fills `metrics`, if it is given.
std::vector<RankSummary> summarise_ranks(const Profile& profile,
                                         std::vector<MetricSummary>* metrics = nullptr);

// Those of a lost node, and those that the recorder never entered. A rank that `ranks` left out has
// no timeline either, but it has totals.
std::vector<std::int32_t> ranks_without_data(const Profile& profile,
                                             const std::vector<Note>& notes);

}  // namespace rankscope::analysis
