// Turns other tools' traces into saved parts, from which the usual writer makes a profile.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/os/progress.hpp"

namespace rankscope::importing {

struct Request {
  std::vector<std::string> inputs, comm_kernels;
  std::filesystem::path output;
  std::filesystem::path scratch;  // an empty folder; the parts go in its "parts"
};

// Throws with the file's name and the cause.
void make_parts(const Request& request, const os::Progress& progress);

}  // namespace rankscope::importing
