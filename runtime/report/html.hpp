// The report as one self-contained page.
#pragma once

#include <string>
#include <string_view>

#include "runtime/export/export.hpp"

namespace rankscope::report {

// `report_json` is what `rankscope report --json` prints. A large profile is shown in less detail,
// so that the page stays under 20 MB.
void write_html(
    const Reader& reader, std::string_view report_json, const std::string& path,
    const exporting::Progress& progress = [](double) {});

}  // namespace rankscope::report
