#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "runtime/cli/report/shared.hpp"
#include "runtime/options/values.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/secrets.hpp"
#include "runtime/os/text.hpp"
#include "runtime/report/layout.hpp"

namespace rankscope::cli {
namespace {

using records::Record;
using records::Reference;
using records::Store;
using report::Layout;

constexpr std::size_t kListedRuns = 20, kRunsInOverview = 5;
constexpr double kBarWidth = 16;

struct RecordOptions {
  std::string file, note;
  std::optional<std::string> name, store;
  std::vector<std::string> tags;
  bool drops_timeline = false;
  std::optional<int> last;
  Output output;
};

std::string joined(const Record::Texts& texts) {
  std::vector<std::string> pairs;
  for (const auto& [key, value] : texts) pairs.push_back(fmt::format("{}={}", key, value));
  return os::joined(pairs, " ");
}

std::string ending(const Record& record) {
  if (record.ended_well()) return "";
  return record.outcome == Outcome("ok") ? record.status : record.outcome;
}

int save_record(const RecordOptions& given) {
  Record::Texts tags;
  for (const std::string& list : given.tags) {
    for (const auto& [key, value] : options::parse_tags(list))
      tags[key] = os::masked_value(key, value);
  }
  const Store store = open_store(given.store);
  Record record = record_of_file(given.file);
  record.name = given.name.value_or(record.name);
  record.note = os::masked_value("note", given.note);
  tags.merge(record.tags);
  record.tags = std::move(tags);
  record = store.save(std::move(record), !given.drops_timeline);
  print(os::printable(fmt::format("saved {} in {}", record.label(), store.folder().string())) +
        "\n");
  return kExitOk;
}

// The newest records, oldest first. One damaged record does not hide the rest.
std::vector<Record> newest(const Store& store, const Reference& reference, std::size_t most) {
  const std::vector<int> numbers = store.numbers(reference);
  std::vector<Record> records;
  for (std::size_t at = numbers.size() - std::min(most, numbers.size()); at < numbers.size();
       ++at) {
    try {
      records.push_back(store.load(reference.name, numbers[at]));
      records.back().times.clear();
    } catch (const std::runtime_error& error) {
      os::print_message(os::printable(error.what()));
    }
  }
  return records;
}

void add_trend(Layout& layout, const std::vector<Record>& records) {
  std::int64_t longest_ns = 0;
  for (const Record& record : records) longest_ns = std::max(longest_ns, record.wall_ns);
  std::vector<Layout::Row> rows;
  std::int64_t previous_ns = 0;
  for (const Record& record : records) {
    const bool comparable = record.ended_well() && previous_ns > 0;
    const auto ranks = record.setup.find("ranks");
    const double length = analysis::ratio(std::max(record.wall_ns, 0L), longest_ns);
    rows.push_back(
        {record.label(), os::format_date(record.epoch_unix_ns),
         ranks == record.setup.end() ? "" : ranks->second, os::format_duration(record.wall_ns),
         comparable
             ? fmt::format("{:+.1f}%", 100 * (analysis::ratio(record.wall_ns, previous_ns) - 1))
             : "",
         record.ended_well() ? std::string(std::lround(kBarWidth * length), '#') : ending(record),
         std::string(os::trimmed(joined(record.tags) + " " + record.note))});
    if (record.ended_well()) previous_ns = record.wall_ns;
  }
  layout.table("llrrrll", {"record", "started", "ranks", "wall", "change", "", "tags and note"},
               rows);
}

int list_records(const RecordOptions& given) {
  const Store store = open_store(given.store);
  const std::optional<std::string>& chosen = given.name;
  const std::size_t most = given.last.value_or(chosen ? kListedRuns : kRunsInOverview);
  Layout layout;
  std::vector<Record> all;
  for (const std::string& name : chosen ? std::vector{*chosen} : store.names()) {
    const std::vector<Record> records = newest(store, Reference(name), most);
    if (!all.empty()) layout.blank_line();
    add_trend(layout, records);
    all.insert(all.end(), records.begin(), records.end());
  }
  if (all.empty()) layout.paragraph("No records in " + store.folder().string());
  print(given.output.is_json ? to_json(all) : layout.text());
  return kExitOk;
}

int show_record(const RecordOptions& given) {
  const Store store = open_store(given.store);
  const Reference reference(given.name.value_or(""));
  const Record record = store.load(reference.name, store.numbers(reference).back());
  if (given.output.is_json) {
    print(to_json(record));
    return kExitOk;
  }
  Layout layout;
  const auto field = [&](const std::string& key, const std::string& value) {
    if (!value.empty()) layout.paragraph(value, fmt::format("{:<19} ", os::printable(key)));
  };
  field("record", record.label());
  field("profile", record.profile);
  field("started", os::format_date(record.epoch_unix_ns));
  field("job", record.job);
  field("wall time", os::format_duration(record.wall_ns));
  field("outcome", record.outcome + ", " + record.status);
  field("tags", joined(record.tags));
  field("note", record.note);
  for (const auto& [key, value] : record.setup) field(key, value);
  field("versions", joined(record.versions));
  for (const auto& [key, value] : record.efficiencies) field(key, fmt::format("{:.2f}", value));
  for (const std::string& finding : record.findings) field("finding", finding);
  print(layout.text());
  return kExitOk;
}

}  // namespace

void add_record(CLI::App& parent) {
  CLI::App& record = *parent.add_subcommand("record", "Keep runs as benchmark records");
  record.require_subcommand(1);

  auto [save, saved] = add_command(record, "save", "Add a profile to the store", save_record);
  save.add_option("FILE", saved.file, "A profile")->required();
  add_text(save, "--name", saved.name, "Save it under this name, not the run's")->type_name("NAME");
  add_repeated(save, "--tag", saved.tags, "Add to the run's tags")->type_name("KEY=VALUE");
  save.add_option("--note", saved.note, "A remark to keep with it");
  save.add_flag("--no-timeline", saved.drops_timeline, "Keep the totals only");
  add_store_option(save, saved.store);

  auto [list, listed] =
      add_command(record, "list", "Show the trend of one name, or of all", list_records);
  add_text(list, "NAME", listed.name, "NAME, or NAME@FIRST-LAST");
  add_count(list, "--last", listed.last, "Runs per name (default 5; 20 for one name)");
  add_json_flag(list, listed.output);
  add_store_option(list, listed.store);

  auto [show, shown] = add_command(record, "show", "Show one record", show_record);
  add_text(show, "NAME", shown.name, "NAME for its newest record, or NAME@NUMBER")->required();
  add_json_flag(show, shown.output);
  add_store_option(show, shown.store);
}

}  // namespace rankscope::cli
