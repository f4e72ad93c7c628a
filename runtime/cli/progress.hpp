// Long work in a command: a line of progress on a terminal, and a clean stop on a signal.
#pragma once

#include <functional>
#include <string_view>

#include "hdf5io/model/scan.hpp"

namespace rankscope::cli {

using model::Progress;

// Runs `work`, showing "rankscope: ACTIVITY, 42%" if standard error is a terminal and the activity
// is not empty. A signal unwinds the work from its next call of the Progress, so that it can remove
// its unfinished files, and then ends the program.
void with_progress(std::string_view activity, const std::function<void(const Progress&)>& work);

}  // namespace rankscope::cli
