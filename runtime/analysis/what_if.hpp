// Turns the changes that a user asks about into a scenario.
#pragma once

#include <vector>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

// All of them at once. Throws std::runtime_error for one that selects nothing.
Loss plan_what_if(const std::vector<Change>& changes, const Setting& setting, const Replay& replay);

WhatIf describe_what_if(const std::vector<Change>& changes, std::int64_t saving_ns,
                        std::int64_t length_ns);

}  // namespace rankscope::analysis
