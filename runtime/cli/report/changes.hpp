// The values of --what-if.
#pragma once

#include <string>

#include "runtime/analysis/report.hpp"

namespace rankscope::cli {

// "phase=extra,ranks=1,3-5,factor=0.5", "balance", "network" or "peers,ranks=3". Throws
// std::runtime_error, saying what it would accept.
analysis::Change parse_change(const std::string& text);

}  // namespace rankscope::cli
