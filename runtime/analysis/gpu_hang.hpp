// Names the ranks at the root of a hang in NCCL or on a GPU.
#pragma once

#include <optional>

#include "runtime/analysis/wait_graph.hpp"

namespace rankscope::analysis {

// Nothing if no rank is stuck on its GPU, or if ranks only wait for each other, as in `cycle`.
std::optional<Finding> explain_gpu_hang(const Profile& profile, const WaitGraph& graph,
                                        const Ranks& cycle);

}  // namespace rankscope::analysis
