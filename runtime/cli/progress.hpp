// Long work in a command: a line of progress on a terminal, and a clean stop on a signal.
#pragma once

#include <functional>
#include <string_view>

namespace rankscope::cli {

// Takes the share done so far.
using Progress = std::function<void(double)>;

// Runs `work`, showing "rankscope: ACTIVITY, 42%" if standard error is a terminal and the activity
// is not empty. A signal unwinds the work from its next call of the Progress, so that it can remove
// its unfinished files, and then ends the program.
void with_progress(std::string_view activity, const std::function<void(const Progress&)>& work);

}  // namespace rankscope::cli
