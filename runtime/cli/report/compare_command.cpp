#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "hdf5io/h5/h5.hpp"
#include "runtime/cli/report/shared.hpp"
#include "runtime/records/compare.hpp"

namespace rankscope::cli {
namespace {

using records::Record;
using records::Reference;

constexpr std::size_t kBaseRuns = 5;

struct CompareOptions {
  std::string base, now, threshold = "5";
  std::vector<std::string> names;
  std::optional<int> last;
  bool may_lack_base = false;
  Output output;
  std::optional<std::string> store;
};

double parse_threshold(const std::string& text) {
  char* rest = nullptr;
  const double percent = std::strtod(text.c_str(), &rest);
  if (rest == text.c_str() || (*rest != '\0' && std::string_view(rest) != "%") ||
      !std::isfinite(percent) || percent < 0) {
    throw std::runtime_error(
        fmt::format("--threshold takes a percentage, such as 5 or 2.5, not \"{}\"", text));
  }
  return percent / 100;
}

bool is_in_store(const CompareOptions& given, const std::string& text) {
  const std::vector<std::string> names = open_store(given.store).names();
  return std::find(names.begin(), names.end(), Reference(text).name) != names.end();
}

// A record may share its name with a folder or with the program that was run.
bool names_a_record(const CompareOptions& given, const std::string& text) {
  if (text.ends_with(".h5") && std::filesystem::exists(text)) return false;
  if (is_in_store(given, text)) return true;
  if (std::filesystem::exists(text)) return false;
  throw std::runtime_error(fmt::format("{} is neither a file nor a record in {}", text,
                                       open_store(given.store).folder().string()));
}

Record new_run(const CompareOptions& given) {
  const std::string& text = given.now;
  if (!names_a_record(given, text)) return record_of_file(text);
  const Reference reference(text);
  if (reference.first != reference.last) throw std::runtime_error("NEW is one run, not a range");
  const records::Store store = open_store(given.store);
  return store.load(reference.name, store.numbers(reference).back());
}

// The newest good runs, oldest first. The new run may have been saved already, and is not its own
// base unless there is no other.
std::vector<Record> base_runs(const CompareOptions& given, const Record& now,
                              std::vector<std::string>& warnings) {
  const std::string& text = given.base;
  const auto itself = [&]() -> std::vector<Record> {
    warnings.push_back(text + " has no good earlier run, so the new one is compared with itself");
    return {now};
  };
  const bool is_file =
      text.ends_with(".h5") ? std::filesystem::exists(text) : h5::is_hdf5_file(text);
  if (given.may_lack_base && !is_file && !is_in_store(given, text)) return itself();
  if (!names_a_record(given, text)) return {record_of_file(text)};
  const records::Store store = open_store(given.store);
  const Reference reference(text);
  const std::vector<int> numbers = store.numbers(reference);
  const std::size_t most = given.last.value_or(reference.first > 0 ? numbers.size() : kBaseRuns);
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
  if (given.may_lack_base) return itself();
  // It is the new run itself, or it is refused with its reason.
  Record newest = store.load(reference.name, numbers.back());
  return newest.ended_well() ? itself() : std::vector{std::move(newest)};
}

int compare_runs(const CompareOptions& given) {
  const double threshold = parse_threshold(given.threshold);
  const std::size_t top = given.output.max_rows();
  std::vector<std::string> warnings;
  const Record now = new_run(given);
  records::Comparison comparison =
      records::compare(base_runs(given, now, warnings), now, threshold, given.names);
  comparison.warnings.insert(comparison.warnings.end(), warnings.begin(), warnings.end());
  print(given.output.is_json ? to_json(comparison, top) : to_text(comparison, top));
  return comparison.regressed() ? kExitCheckFailed : kExitOk;
}

}  // namespace

void add_compare(CLI::App& parent) {
  auto [app, given] = add_command(
      parent, "compare", "Compare a run with earlier ones; status 1 if it is slower", compare_runs);
  app.add_option("BASE", given.base, "A profile, or records: NAME, NAME@NUMBER or NAME@FIRST-LAST")
      ->required();
  app.add_option("NEW", given.now, "A profile, or a record: NAME or NAME@NUMBER")->required();
  app.add_option("--threshold", given.threshold, "How much slower is a regression (default 5)")
      ->type_name("PERCENT");
  add_repeated(app, "--name", given.names, "Also check this call, kernel or phase; repeatable");
  add_count(app, "--last", given.last, "How many of BASE's newest records to use (default 5)");
  app.add_flag("--allow-no-base", given.may_lack_base,
               "Pass if BASE has no good run yet, as at the start of a series");
  add_json_flag(app, given.output);
  add_top_option(app, given.output);
  add_store_option(app, given.store);
}

}  // namespace rankscope::cli
