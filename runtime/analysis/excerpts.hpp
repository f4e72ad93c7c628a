// A long run keeps only excerpts of its middle, where most of its time goes. Beside its start and
// its end they would count for too little, so each is judged alone, and stands for the time around.
#pragma once

#include <vector>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {

// `found` has the losses of each of the profile's excerpts. Those that recur are added to `losses`,
// which are of the whole timeline, with savings that are estimated for the whole run.
void add_recurring_losses(const Profile& profile, const Report& report,
                          std::vector<std::vector<Loss>> found, std::vector<Loss>& losses);

}  // namespace rankscope::analysis
