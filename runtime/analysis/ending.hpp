// For a run that did not end well: who was waiting for whom.
#pragma once

#include "runtime/analysis/host_time.hpp"
#include "runtime/analysis/ranking.hpp"

namespace rankscope::analysis {

// Fills the report's `ending`, and adds the finding that explains it. Does nothing for a good run.
void explain_ending(const Profile& profile, const HostTime& host, Report& report);

}  // namespace rankscope::analysis
