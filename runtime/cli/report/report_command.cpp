#include "runtime/cli/profile.hpp"
#include "runtime/cli/progress.hpp"
#include "runtime/cli/report/shared.hpp"
#include "runtime/report/html.hpp"
#include "runtime/report/report.hpp"

namespace rankscope::cli {
namespace {

int show_report(const Arguments& arguments) {
  const auto html = arguments.get("--html");
  const bool json = arguments.has("--json");
  if (html && json) throw std::runtime_error("give --json or --html, not both");
  const std::size_t top = top_option(arguments);
  const Reader reader = open_profile(arguments.get("FILE").value());
  const analysis::Report report = analyse_with_progress(reader);
  if (html) {
    with_progress("drawing the page", [&](const Progress& progress) {
      report::write_html(reader, report::to_json(report, top), *html, progress);
    });
    return kExitOk;
  }
  print(json ? report::to_json(report, top) : report::to_text(report, top));
  return kExitOk;
}

const Registration kReport({
    .name = "report",
    .summary = "Say where a profiled run lost its time",
    .parameters = {{.name = "FILE", .help = "A profile", .required = true},
                   json_parameter(),
                   {.name = "--html",
                    .help = "Write a self-contained page, with a timeline",
                    .value_name = "OUT"},
                   top_parameter()},
    .run = show_report,
});

}  // namespace
}  // namespace rankscope::cli
