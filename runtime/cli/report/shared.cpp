#include "runtime/cli/report/shared.hpp"

#include <cstdio>
#include <cstdlib>

#include "runtime/cli/progress.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {
namespace {

constexpr std::size_t kTextRows = 8, kJsonRows = 100;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Parameter json_parameter() {
  return {.name = "--json", .help = "Print JSON instead of text", .arity = Arity::kFlag};
}

Parameter top_parameter() {
  return {.name = "--top", .help = "Rows per table (default 8; 100 in JSON)", .value_name = "N"};
}

Parameter store_parameter() {
  return {
      .name = "--store",
      .help =
          "The folder of records (default $RANKSCOPE_STORE, or ~/.local/share/rankscope/records)",
      .value_name = "DIR"};
}

std::size_t count_option(const Arguments& arguments, const std::string& name,
                         std::size_t fallback) {
  const auto text = arguments.get(name);
  if (!text) return fallback;
  const int count = os::to_integer<int>(*text).value_or(0);
  if (count < 1)
    throw std::runtime_error(name + " takes a whole number from 1 up, not \"" + *text + "\"");
  return count;
}

std::size_t top_option(const Arguments& arguments) {
  const bool as_json = arguments.has("--json") || arguments.has("--html");
  return count_option(arguments, "--top", as_json ? kJsonRows : kTextRows);
}

records::Store store_option(const Arguments& arguments) {
  std::string folder = arguments.get("--store").value_or(variable("RANKSCOPE_STORE"));
  if (!folder.empty()) return records::Store(folder);
  folder = variable("XDG_DATA_HOME");
  if (folder.empty() && !variable("HOME").empty()) folder = variable("HOME") + "/.local/share";
  if (folder.empty()) throw std::runtime_error("HOME is not set: name a folder with --store");
  return records::Store(folder + "/rankscope/records");
}

analysis::Report analyse_with_progress(const Reader& reader) {
  analysis::Report report;
  with_progress("reading the timeline",
                [&](const Progress& progress) { report = analysis::analyse(reader, progress); });
  return report;
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    os::throw_errno("cannot write to standard output");
  }
}

}  // namespace rankscope::cli
