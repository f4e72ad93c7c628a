// For a run that did not end well: who was waiting for whom.
#pragma once

#include "runtime/analysis/catalog.hpp"
#include "runtime/analysis/host_time.hpp"

namespace rankscope::analysis {

// Fills the report's `ending`, and adds the finding that explains it. Does nothing for a good run.
void explain_ending(const Reader& reader, const Catalog& catalog, const HostTime& host,
                    Report& report);

}  // namespace rankscope::analysis
