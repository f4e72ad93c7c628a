// The ways to show an analysis. `top` is the most rows in a table.
#pragma once

#include <string>

#include "runtime/analysis/report.hpp"

namespace rankscope::report {

std::string to_text(const analysis::Report& report, std::size_t top);
// Of a snapshot: the findings and where the ranks are; and the same in a few lines, for a log.
std::string to_status_text(const analysis::Report& report, std::size_t top);
std::string to_stall_text(const analysis::Report& report);
std::string to_json(const analysis::Report& report, std::size_t top);

// One self-contained page. A large profile is shown in less detail, to stay under 20 MB.
void write_html(const model::Profile& profile, const analysis::Report& report, std::size_t top,
                const std::string& path, const model::Progress& progress);

}  // namespace rankscope::report
