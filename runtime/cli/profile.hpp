#pragma once

#include <string>

#include "rankscope/reader.hpp"

namespace rankscope::cli {

// Opens a profile. From then on, a damaged file that makes HDF5 crash or loop also ends the program
// with one line and status 2.
Reader open_profile(const std::string& path);

}  // namespace rankscope::cli
