// Judges where the ranks of one node really ran.
#pragma once

#include <string>
#include <vector>

#include "hdf5io/vocabulary/notes.hpp"
#include "runtime/placement/topology.hpp"

namespace rankscope::placement {

struct RankEvidence {
  int rank = 0;
  CpuSet cpuset;                       // as applied; empty if unknown
  std::vector<int> gpus_used;          // indexes into Topology::gpus()
  std::vector<CpuSet> thread_cpusets;  // each thread's last observed affinity
};

struct Warning {
  NoteCode code;
  std::string text;
  int rank = -1;  // -1 if it concerns several
};

// At most one warning of each code.
std::vector<Warning> placement_warnings(const Topology& topology,
                                        const std::vector<RankEvidence>& ranks);

}  // namespace rankscope::placement
