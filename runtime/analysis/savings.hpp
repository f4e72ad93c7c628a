// Replays the run with each fix made, to say what it would save.
#pragma once

#include <vector>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

// A sentence for a profile whose timeline lacks much of the run, or nothing.
std::string saving_caveat(const Profile& profile);

// Sets each loss's saving and pattern. Gives the saving of `what_if`.
std::int64_t predict_savings(const Setting& setting, std::vector<Loss>& losses,
                             const std::optional<Loss>& what_if, const Progress& progress);

// Puts the savings into words. The largest comes first.
std::vector<Finding> state_savings(const Profile& profile, std::vector<Loss> losses);

}  // namespace rankscope::analysis
