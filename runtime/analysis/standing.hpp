// Where the ranks of a run that still goes on are.
#pragma once

#include "runtime/analysis/findings.hpp"
#include "runtime/analysis/wait_graph.hpp"

namespace rankscope::analysis {

// Ranks in the same place are one entry. Those of `suspects` come first, and then the rarest.
std::vector<Stack> find_stacks(const Measurements& measured, const WaitGraph& graph,
                               const Ranks& suspects);

}  // namespace rankscope::analysis
