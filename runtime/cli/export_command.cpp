#include <fmt/core.h>

#include <cstdio>

#include "rankscope/schema.hpp"
#include "runtime/cli/command.hpp"
#include "runtime/cli/profile.hpp"
#include "runtime/cli/progress.hpp"
#include "runtime/export/export.hpp"
#include "runtime/options/values.hpp"

namespace rankscope::cli {
namespace {

template <typename Parse>
auto parsed(const Arguments& arguments, const std::string& option, Parse parse) {
  try {
    return parse(arguments.get(option).value_or(""));
  } catch (const options::BadValue& error) {
    throw std::runtime_error(fmt::format("{}: {}", option, error.what()));
  }
}

std::vector<std::int32_t> chosen_ranks(const Arguments& arguments, const Reader& reader) {
  if (!arguments.has("--ranks")) return {};
  const options::RankList list = parsed(arguments, "--ranks", options::RankList::parse);
  if (list.is_all()) return {};
  const std::int64_t count = reader.rows("ranks");
  for (const auto& [first, last] : list.ranges()) {
    if (first < count) continue;
    throw std::runtime_error(
        fmt::format("--ranks: {} has {} ranks, so no rank {}", reader.path(), count, first));
  }
  std::vector<std::int32_t> ranks;
  for (std::int32_t rank = 0; rank < count; ++rank) {
    if (list.contains(rank)) ranks.push_back(rank);
  }
  return ranks;
}

Selection selection_of(const Arguments& arguments, const Reader& reader) {
  Selection selection{.ranks = chosen_ranks(arguments, reader)};
  if (arguments.has("--from")) {
    selection.from_ns = parsed(arguments, "--from", options::parse_duration_ns);
  }
  if (arguments.has("--to"))
    selection.to_ns = parsed(arguments, "--to", options::parse_duration_ns);
  if (selection.to_ns <= std::max<std::int64_t>(selection.from_ns, 0)) {
    throw std::runtime_error("--to must be later than --from");
  }
  if (selection.from_ns > reader.run().wall_ns) {
    throw std::runtime_error(
        fmt::format("--from is after the run, which lasted {:.6g} s", reader.run().wall_ns / 1e9));
  }
  return selection;
}

void write(const std::string& format, const std::string& table, const Reader& reader,
           const exporting::Request& request) {
  if (format == "csv") return exporting::write_csv(reader, request, table);
  if (format == "folded") return exporting::write_folded(reader, request);

  if (format == "perfetto") return exporting::write_perfetto(reader, request);

#ifdef RANKSCOPE_HAVE_OTF2
  if (format == "otf2") return exporting::write_otf2(reader, request);
#endif
  throw std::runtime_error("this rankscope was built without libotf2, which otf2 needs");
}

int run_export(const Arguments& arguments) {
  const std::string format = arguments.get("--format").value_or("");
  if (arguments.has("--table") && format != "csv") {
    throw std::runtime_error("--table goes with --format csv");
  }
  const Reader reader = open_profile(arguments.get("FILE").value_or(""));
  exporting::Request request{selection_of(arguments, reader),
                             arguments.get("--output").value_or("")};
  with_progress(request.path == "-" ? "" : "exporting", [&](const Progress& progress) {
    request.progress = progress;
    write(format, arguments.get("--table").value_or("timeline"), reader, request);
  });
  if (!arguments.has("--table") && reader.rows("timeline") == 0 && reader.rows("summary") > 0) {
    fmt::print(stderr,
               "rankscope: {} has only totals: no window kept an event, or it was saved with "
               "--no-timeline\n",
               reader.path());
  }
  if (reader.run().status == "partial") {
    fmt::print(stderr, "rankscope: {} is partial; `rankscope report` says what is missing\n",
               reader.path());
  }
  return kExitOk;
}

std::vector<std::string> table_names() {
  std::vector<std::string> names;
  for (const schema::Table& table : schema::kTables) names.emplace_back(table.name);
  return names;
}

const Registration kExport({
    .name = "export",
    .summary = "Convert a profile for Perfetto, Vampir, spreadsheets or flame graph tools",
    .parameters =
        {
            {.name = "FILE", .help = "The profile", .required = true},
            {.name = "--format",
             .help = "The format to write",
             .required = true,
             .value_name = "FORMAT",
             .choices = {"perfetto", "otf2", "csv", "folded"}},
            {.name = "--output",
             .help = "The file, or - for standard output; for otf2, a folder or NAME.otf2",
             .required = true,
             .value_name = "OUT",
             .short_name = "-o"},
            {.name = "--from", .help = "Start of the window, such as 1.5s", .value_name = "TIME"},
            {.name = "--to", .help = "End of the window", .value_name = "TIME"},
            {.name = "--ranks", .help = "Only these ranks, such as 0,4-7", .value_name = "LIST"},
            {.name = "--table",
             .help = "The table that csv writes; by default, timeline",
             .value_name = "TABLE",
             .choices = table_names()},
        },
    .run = run_export,
});

}  // namespace
}  // namespace rankscope::cli
