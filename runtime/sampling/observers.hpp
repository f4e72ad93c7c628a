// What the agent measures from outside the application. Either observer may raise the calling
// process's soft limit on descriptors to its hard limit.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/drain/observer.hpp"
#include "runtime/drain/recording.hpp"
#include "runtime/sampling/nvml.hpp"

namespace rankscope::sampling {

// Samples the node, its GPUs and each rank. `step_cpus` are OS indexes, and Catalog::node.cpus
// must be filled already.
std::unique_ptr<drain::Observer> make_metrics_observer(drain::Recording& recording,
                                                       const std::vector<int>& step_cpus,
                                                       const GpuChoice& gpus,
                                                       std::int64_t interval_ns);

// Finds the sites of calls, and samples call paths as `sources` asks: at most `rate` times a second
// for wire::kStacks. Where it cannot, it leaves a note.
std::unique_ptr<drain::Observer> make_call_path_observer(drain::Recording& recording,
                                                         std::uint32_t sources, int rate);

}  // namespace rankscope::sampling
