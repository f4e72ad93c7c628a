#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "runtime/cli/profile.hpp"
#include "runtime/cli/report/shared.hpp"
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

std::string joined(const Record::Texts& texts) {
  std::vector<std::string> pairs;
  for (const auto& [key, value] : texts) pairs.push_back(fmt::format("{}={}", key, value));
  return os::joined(pairs, " ");
}

std::string ending(const Record& record) {
  if (record.ended_well()) return "";
  return record.outcome == "ok" ? record.status : record.outcome;
}

int save(const Arguments& arguments) {
  Record::Texts tags;
  for (const std::string& list : arguments.all("--tag")) {
    for (const std::string_view tag : os::split(list, ',')) {
      const std::size_t equals = tag.find('=');
      if (equals == 0 || equals == std::string_view::npos) {
        throw std::runtime_error(fmt::format("--tag takes KEY=VALUE[,...], not \"{}\"", tag));
      }
      const std::string key(os::trimmed(tag.substr(0, equals)));
      tags[key] = os::masked_value(key, os::trimmed(tag.substr(equals + 1)));
    }
  }
  const Store store = store_option(arguments);
  Record record =
      records::record_of(analyse_with_progress(open_profile(arguments.get("FILE").value())));
  record.name = arguments.get("--name").value_or(record.name);
  record.note = os::masked_value("note", arguments.get("--note").value_or(""));
  tags.merge(record.tags);
  record.tags = std::move(tags);
  record = store.save(std::move(record), !arguments.has("--no-timeline"));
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
      std::fprintf(stderr, "rankscope: %s\n", os::printable(error.what()).c_str());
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

int list(const Arguments& arguments) {
  const Store store = store_option(arguments);
  const auto chosen = arguments.get("NAME");
  const std::size_t most =
      count_option(arguments, "--last", chosen ? kListedRuns : kRunsInOverview);
  Layout layout;
  std::vector<Record> all;
  for (const std::string& name : chosen ? std::vector{*chosen} : store.names()) {
    const std::vector<Record> records = newest(store, Reference(name), most);
    if (!all.empty()) layout.blank_line();
    add_trend(layout, records);
    all.insert(all.end(), records.begin(), records.end());
  }
  if (all.empty()) layout.paragraph("No records in " + store.folder().string());
  print(arguments.has("--json") ? to_json(all) : layout.text());
  return kExitOk;
}

int show(const Arguments& arguments) {
  const Store store = store_option(arguments);
  const Reference reference(arguments.get("NAME").value());
  const Record record = store.load(reference.name, store.numbers(reference).back());
  if (arguments.has("--json")) {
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

const Registration kRecord({
    .name = "record",
    .summary = "Keep runs as benchmark records",
    .subcommands =
        {{.name = "save",
          .summary = "Add a profile to the store",
          .parameters =
              {{.name = "FILE", .help = "A profile", .required = true},
               {.name = "--name",
                .help = "Save it under this name, not the run's",
                .value_name = "NAME"},
               {.name = "--tag",
                .help = "Add to the run's tags",
                .arity = Arity::kMany,
                .value_name = "KEY=VALUE"},
               {.name = "--note", .help = "A remark to keep with it", .value_name = "TEXT"},
               {.name = "--no-timeline", .help = "Keep the totals only", .arity = Arity::kFlag},
               store_parameter()},
          .run = save},
         {.name = "list",
          .summary = "Show the trend of one name, or of all",
          .parameters = {{.name = "NAME", .help = "NAME, or NAME@FIRST-LAST"},
                         {.name = "--last",
                          .help = "Runs per name (default 5; 20 for one name)",
                          .value_name = "N"},
                         json_parameter(),
                         store_parameter()},
          .run = list},
         {.name = "show",
          .summary = "Show one record",
          .parameters = {{.name = "NAME",
                          .help = "NAME for its newest record, or NAME@NUMBER",
                          .required = true},
                         json_parameter(),
                         store_parameter()},
          .run = show}},
});

}  // namespace
}  // namespace rankscope::cli
