// Replays the run with each fix made, to say what it would save.
#pragma once

#include <vector>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

struct Savings {
  std::vector<Finding> findings;  // largest saving first
  std::int64_t what_if_ns = 0;
};

// A sentence for a profile whose timeline lacks much of the run, or nothing.
std::string saving_caveat(const Profile& profile);

Savings predict_savings(const Setting& setting, std::vector<Loss> losses,
                        const std::optional<Loss>& what_if, const Progress& progress);

}  // namespace rankscope::analysis
