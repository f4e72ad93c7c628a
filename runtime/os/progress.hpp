#pragma once

#include <functional>
#include <string_view>

namespace rankscope::os {

// Takes the share of the work that is done.
using Progress = std::function<void(double)>;

// Runs `work`, showing "rankscope: ACTIVITY, 42%" if standard error is a terminal and the activity
// is not empty. A signal unwinds the work from its next call of the Progress, so that it can remove
// its unfinished files, and then ends the program.
void with_progress(std::string_view activity, const std::function<void(const Progress&)>& work);

}  // namespace rankscope::os
