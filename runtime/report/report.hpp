// The ways to show an analysis. `top` is the most rows in a table.
#pragma once

#include <string>

#include "runtime/analysis/report.hpp"

namespace rankscope::report {

std::string to_text(const analysis::Report& report, std::size_t top);
std::string to_json(const analysis::Report& report, std::size_t top);

}  // namespace rankscope::report
