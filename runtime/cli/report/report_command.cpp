#include "runtime/cli/profile.hpp"
#include "runtime/cli/report/changes.hpp"
#include "runtime/cli/report/shared.hpp"
#include "runtime/options/values.hpp"
#include "runtime/report/report.hpp"

namespace rankscope::cli {
namespace {

struct ReportOptions {
  std::string file;
  std::optional<std::string> html;
  std::vector<std::string> comm_kernels, what_if;
  Output output;
};

int show_report(const ReportOptions& given) {
  if (given.html && given.output.is_json)
    throw std::runtime_error("give --json or --html, not both");
  const std::size_t top = given.output.max_rows(given.html.has_value());
  std::vector<analysis::Change> changes;
  std::ranges::transform(given.what_if, std::back_inserter(changes), parse_change);
  const Reader reader = open_profile(given.file);
  model::Profile profile(reader);
  for (model::Name& name : profile.names) {
    if (name.activity == Activity::kKernel && holds_any<std::string>(name.text, given.comm_kernels))
      name.activity = Activity::kNccl;
  }
  const analysis::Report report = analyse_with_progress(profile, changes);
  if (given.html) {
    with_progress("drawing the page", [&](const Progress& progress) {
      report::write_html(profile, report, top, *given.html, progress);
    });
    return kExitOk;
  }
  print(given.output.is_json ? report::to_json(report, top) : report::to_text(report, top));
  return kExitOk;
}

}  // namespace

void add_report(CLI::App& parent) {
  auto [app, given] =
      add_command(parent, "report", "Say where a profiled run lost its time", show_report);
  app.add_option("FILE", given.file, "A profile")->required();
  add_json_flag(app, given.output);
  add_text(app, "--html", given.html, "Write a self-contained page, with a timeline")
      ->type_name("OUT");
  add_top_option(app, given.output);
  add_repeated(app, "--what-if", given.what_if,
               "Predict the run with a change: phase=, name=, category=, ranks= and factor=, or "
               "balance, network or peers; repeatable")
      ->type_name("CHANGE");
  add_parsed(app, "--comm-kernels", given.comm_kernels, options::parse_patterns,
             "Count kernels whose names hold one of these as communication")
      ->type_name("TEXT,...");
}

}  // namespace rankscope::cli
