#include "runtime/cli/report/shared.hpp"

#include <cstdio>

#include "runtime/cli/profile.hpp"
#include "runtime/options/settings.hpp"
#include "runtime/os/file.hpp"

namespace rankscope::cli {
namespace {

std::string variable(const char* name) { return options::own_variable(name).value_or(""); }

}  // namespace

void add_json_flag(CLI::App& app, Output& output) {
  app.add_flag("--json", output.is_json, "Print JSON instead of text");
}

void add_top_option(CLI::App& app, Output& output) {
  add_count(app, "--top", output.top, "Rows per table (default 8; 100 in JSON)");
}

void add_store_option(CLI::App& app, std::optional<std::string>& folder) {
  add_text(app, "--store", folder,
           "The folder of records (default $RANKSCOPE_STORE, or ~/.local/share/rankscope/records)")
      ->type_name("DIR");
}

records::Store open_store(const std::optional<std::string>& chosen) {
  std::string folder = chosen.value_or(variable("RANKSCOPE_STORE"));
  if (!folder.empty()) return records::Store(folder);
  folder = variable("XDG_DATA_HOME");
  if (folder.empty() && !variable("HOME").empty()) folder = variable("HOME") + "/.local/share";
  if (folder.empty()) throw std::runtime_error("HOME is not set: name a folder with --store");
  return records::Store(folder + "/rankscope/records");
}

analysis::Report analyse_with_progress(const model::Profile& profile,
                                       const std::vector<analysis::Change>& what_if) {
  analysis::Report report;
  with_progress("reading the timeline", [&](const Progress& progress) {
    report = analysis::analyse(profile, what_if, progress);
  });
  return report;
}

records::Record record_of_file(const std::string& path) {
  const Reader reader = open_profile(path);
  return records::record_of(analyse_with_progress(model::Profile(reader)));
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    os::throw_errno("cannot write to standard output");
  }
}

}  // namespace rankscope::cli
