// Time and bytes by file, from the whole run's totals.
#pragma once

#include <optional>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

std::optional<IoUse> measure_io(const Profile& profile, std::size_t ranks);
void find_io_losses(const Measurements& measured, const Workloads& workloads, Findings& findings);

}  // namespace rankscope::analysis
