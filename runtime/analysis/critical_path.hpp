// The chain of work and transfers that sets the run's length, and what a replay cannot see.
#pragma once

#include <string>
#include <vector>

#include "runtime/analysis/replay/replay.hpp"
#include "runtime/analysis/samples.hpp"

namespace rankscope::analysis {

// That of its name, or else "code", "startup", "latency" or "unrecorded".
std::string category_of(const Profile& profile, const Piece& piece);
// Time in which ranks exchange data, as against MPI's file I/O.
bool is_network(const Profile& profile, const Piece& piece);

// The call, kernel or function, or else what kind of time it is.
std::string path_label(const PathTime& row);

// Fills the report's `critical_path` and `replay`.
void describe_replay(const Setting& setting, const Replay& replay, const Samples& samples,
                     Report& report);

struct PathStretch : PathTime {
  std::int64_t end_ns = 0;

  // Own code goes by its phase, where it has one.
  [[nodiscard]] std::string label() const {
    return name.empty() && !phase.empty() ? phase : path_label(*this);
  }
};
struct TracedPath {
  std::vector<PathStretch> stretches;
  std::int64_t shortest_ns = 0;  // In a large run, briefer parts join their neighbours.
};
// The path through the window.
TracedPath trace_critical_path(Profile profile, Interval window, std::int64_t most_stretches,
                               const Progress& progress);

}  // namespace rankscope::analysis
