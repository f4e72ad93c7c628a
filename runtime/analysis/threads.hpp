// How well OpenMP's threads are used, from the whole run's totals.
#pragma once

#include <optional>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

// The report's `ranks` must have their times.
std::optional<OpenMpUse> measure_openmp(const Profile& profile, const Report& report);
void find_thread_losses(const Measurements& measured, Findings& findings);

}  // namespace rankscope::analysis
