// Reading a profile in a command: safely, with progress, and with a clean stop on a signal.
#pragma once

#include <string>

#include "hdf5io/model/scan.hpp"
#include "runtime/os/progress.hpp"

namespace rankscope::cli {

// Opens a profile. From then on, a damaged file that makes HDF5 crash or loop also ends the program
// with one line and status 2.
Reader open_profile(const std::string& path);

using model::Progress;

using os::with_progress;

}  // namespace rankscope::cli
