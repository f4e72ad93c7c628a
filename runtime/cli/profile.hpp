// Reading a profile in a command: safely, with progress, and with a clean stop on a signal.
#pragma once

#include <functional>
#include <string>

#include "hdf5io/model/scan.hpp"

namespace rankscope::cli {

// Opens a profile. From then on, a damaged file that makes HDF5 crash or loop also ends the program
// with one line and status 2.
Reader open_profile(const std::string& path);

using model::Progress;

// Runs `work`, showing "rankscope: ACTIVITY, 42%" if standard error is a terminal and the activity
// is not empty. A signal unwinds the work from its next call of the Progress, so that it can remove
// its unfinished files, and then ends the program.
void with_progress(std::string_view activity, const std::function<void(const Progress&)>& work);

}  // namespace rankscope::cli
