#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "hdf5io/h5/h5.hpp"
#include "runtime/cli/profile.hpp"
#include "runtime/cli/report/shared.hpp"
#include "runtime/records/compare.hpp"

namespace rankscope::cli {
namespace {

using records::Record;
using records::Reference;

constexpr std::size_t kBaseRuns = 5;

double threshold_option(const Arguments& arguments) {
  const std::string text = arguments.get("--threshold").value_or("5");
  char* rest = nullptr;
  const double percent = std::strtod(text.c_str(), &rest);
  if (rest == text.c_str() || (*rest != '\0' && std::string_view(rest) != "%") ||
      !std::isfinite(percent) || percent < 0) {
    throw std::runtime_error(
        fmt::format("--threshold takes a percentage, such as 5 or 2.5, not \"{}\"", text));
  }
  return percent / 100;
}

bool is_in_store(const Arguments& arguments, const std::string& text) {
  const std::vector<std::string> names = store_option(arguments).names();
  return std::find(names.begin(), names.end(), Reference(text).name) != names.end();
}

// A record may share its name with a folder or with the program that was run.
bool names_a_record(const Arguments& arguments, const std::string& text) {
  if (text.ends_with(".h5") && std::filesystem::exists(text)) return false;
  if (is_in_store(arguments, text)) return true;
  if (std::filesystem::exists(text)) return false;
  throw std::runtime_error(fmt::format("{} is neither a file nor a record in {}", text,
                                       store_option(arguments).folder().string()));
}

Record from_file(const std::string& path) {
  return records::record_of(analyse_with_progress(open_profile(path)));
}

Record new_run(const Arguments& arguments) {
  const std::string text = arguments.get("NEW").value();
  if (!names_a_record(arguments, text)) return from_file(text);
  const Reference reference(text);
  if (reference.first != reference.last) throw std::runtime_error("NEW is one run, not a range");
  const records::Store store = store_option(arguments);
  return store.load(reference.name, store.numbers(reference).back());
}

// The newest good runs, oldest first. The new run may have been saved already, and is not its own
// base unless there is no other.
std::vector<Record> base_runs(const Arguments& arguments, const Record& now,
                              std::vector<std::string>& warnings) {
  const std::string text = arguments.get("BASE").value();
  const bool may_lack_base = arguments.has("--allow-no-base");
  const auto itself = [&]() -> std::vector<Record> {
    warnings.push_back(text + " has no good earlier run, so the new one is compared with itself");
    return {now};
  };
  const bool is_file =
      text.ends_with(".h5") ? std::filesystem::exists(text) : h5::is_hdf5_file(text);
  if (may_lack_base && !is_file && !is_in_store(arguments, text)) return itself();
  if (!names_a_record(arguments, text)) return {from_file(text)};
  const records::Store store = store_option(arguments);
  const Reference reference(text);
  const std::vector<int> numbers = store.numbers(reference);
  const std::size_t most =
      count_option(arguments, "--last", reference.first > 0 ? numbers.size() : kBaseRuns);
  std::vector<Record> runs;
  for (auto number = numbers.rbegin(); number != numbers.rend() && runs.size() < most; ++number) {
    Record run;
    try {
      run = store.load(reference.name, *number);
    } catch (const std::runtime_error& error) {
      warnings.emplace_back(error.what());
      continue;
    }
    if (!run.ended_well()) {
      warnings.push_back(run.label() + " is left out, as it failed or is partial");
    } else if (run.epoch_unix_ns != now.epoch_unix_ns || run.wall_ns != now.wall_ns) {
      runs.insert(runs.begin(), std::move(run));
    }
  }
  if (!runs.empty()) return runs;
  if (may_lack_base) return itself();
  // It is the new run itself, or it is refused with its reason.
  Record newest = store.load(reference.name, numbers.back());
  return newest.ended_well() ? itself() : std::vector{std::move(newest)};
}

int compare(const Arguments& arguments) {
  const double threshold = threshold_option(arguments);
  const std::size_t top = top_option(arguments);
  std::vector<std::string> warnings;
  const Record now = new_run(arguments);
  records::Comparison comparison = records::compare(base_runs(arguments, now, warnings), now,
                                                    threshold, arguments.all("--name"));
  comparison.warnings.insert(comparison.warnings.end(), warnings.begin(), warnings.end());
  print(arguments.has("--json") ? to_json(comparison, top) : to_text(comparison, top));
  return comparison.regressed() ? kExitCheckFailed : kExitOk;
}

const Registration kCompare({
    .name = "compare",
    .summary = "Compare a run with earlier ones; status 1 if it is slower",
    .parameters = {{.name = "BASE",
                    .help = "A profile, or records: NAME, NAME@NUMBER or NAME@FIRST-LAST",
                    .required = true},
                   {.name = "NEW",
                    .help = "A profile, or a record: NAME or NAME@NUMBER",
                    .required = true},
                   {.name = "--threshold",
                    .help = "How much slower is a regression (default 5)",
                    .value_name = "PERCENT"},
                   {.name = "--name",
                    .help = "Also check this call, kernel or phase; repeatable",
                    .arity = Arity::kMany,
                    .value_name = "TEXT"},
                   {.name = "--last",
                    .help = "How many of BASE's newest records to use (default 5)",
                    .value_name = "N"},
                   {.name = "--allow-no-base",
                    .help = "Pass if BASE has no good run yet, as at the start of a series",
                    .arity = Arity::kFlag},
                   json_parameter(),
                   top_parameter(),
                   store_parameter()},
    .run = compare,
});

}  // namespace
}  // namespace rankscope::cli
