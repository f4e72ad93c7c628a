#include <fmt/format.h>

#include <cstdio>

#include "rankscope/schema.hpp"
#include "runtime/analysis/critical_path.hpp"
#include "runtime/cli/command.hpp"
#include "runtime/cli/profile.hpp"
#include "runtime/export/export.hpp"
#include "runtime/options/values.hpp"
#include "runtime/os/console.hpp"

namespace rankscope::cli {
namespace {

struct ExportOptions {
  std::string file, format, output;
  std::optional<std::string> table;
  Selection window;
  options::RankList ranks;
  bool wall = false;
};

std::vector<std::int32_t> chosen_ranks(const options::RankList& list, const Reader& reader) {
  if (list.is_all()) return {};
  const std::int64_t count = reader.rows(RankRow::kTable);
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

Selection selection_of(const ExportOptions& given, const Reader& reader) {
  Selection selection = given.window;
  selection.ranks = chosen_ranks(given.ranks, reader);
  if (selection.to_ns <= std::max<std::int64_t>(selection.from_ns, 0)) {
    throw std::runtime_error("--to must be later than --from");
  }
  if (selection.from_ns > reader.run().wall_ns) {
    throw std::runtime_error(
        fmt::format("--from is after the run, which lasted {:.6g} s", reader.run().wall_ns / 1e9));
  }
  return selection;
}

void write_perfetto_with_path(const model::Profile& profile, exporting::Request request) {
  constexpr double kPathShare = 0.25;
  const Progress progress = request.progress;
  const model::Interval window{request.selection.from_ns, request.selection.to_ns};
  std::vector<exporting::PathSlice> slices;
  constexpr std::int64_t kMostStretches = 1 << 20;
  const analysis::TracedPath path = analysis::trace_critical_path(
      profile, window, kMostStretches, [&](double share) { progress(kPathShare * share); });
  slices.reserve(path.stretches.size());
  for (const analysis::PathStretch& part : path.stretches)
    slices.push_back(
        {{part.end_ns - part.time_ns, part.end_ns}, part.rank, part.label(), part.phase});
  request.progress = [&](double share) { progress(kPathShare + (1 - kPathShare) * share); };
  exporting::write_perfetto(profile, request, slices);
}

void write_format(const ExportOptions& given, const model::Profile& profile,
                  const exporting::Request& request) {
  if (given.format == "csv")
    return exporting::write_csv(profile, request, given.table ? *given.table : EventRow::kTable);
  if (given.format == "folded") return exporting::write_folded(profile, request, given.wall);
  if (given.format == "perfetto") return write_perfetto_with_path(profile, request);
#ifdef RANKSCOPE_HAVE_OTF2
  if (given.format == "otf2") return exporting::write_otf2(profile, request);
#endif
  throw std::runtime_error("this rankscope was built without libotf2, which otf2 needs");
}

int run_export(const ExportOptions& given) {
  if (given.table && given.format != "csv")
    throw std::runtime_error("--table goes with --format csv");
  if (given.wall && given.format != "folded")
    throw std::runtime_error("--wall goes with --format folded");
  const Reader reader = open_profile(given.file);
  exporting::Request request{selection_of(given, reader), given.output};
  with_progress(request.path == "-" ? "" : "exporting", [&](const Progress& progress) {
    request.progress = progress;
    write_format(given, model::Profile(reader), request);
  });
  if (!given.table && reader.rows(EventRow::kTable) == 0 && reader.rows(SummaryRow::kTable) > 0) {
    os::print_message(
        fmt::format("{} has only totals: no window kept an event, or it was saved with "
                    "--no-timeline",
                    reader.path()));
  }
  if (reader.run().status == Status("partial")) {
    os::print_message(
        fmt::format("{} is partial; `rankscope report` says what is missing", reader.path()));
  }
  return kExitOk;
}

}  // namespace

void add_export(CLI::App& parent) {
  std::vector<std::string> tables;
  for (const schema::Table& table : schema::kTables) tables.emplace_back(table.name);
  const std::vector<std::string> formats{"perfetto", "otf2", "csv", "folded"};

  auto [app, given] = add_command(
      parent, "export", "Convert a profile for Perfetto, Vampir, spreadsheets or flame graph tools",
      run_export);
  app.add_option("FILE", given.file, "The profile")->required();
  app.add_option("--format", given.format, "The format to write")
      ->type_name("FORMAT")
      ->required()
      ->check(CLI::IsMember(formats));
  app.add_option("-o,--output", given.output,
                 "The file, or - for standard output; for otf2, a folder or NAME.otf2")
      ->type_name("OUT")
      ->required();
  add_parsed(app, "--from", given.window.from_ns, options::parse_duration_ns,
             "Start of the window, such as 1.5s")
      ->type_name("TIME");
  add_parsed(app, "--to", given.window.to_ns, options::parse_duration_ns, "End of the window")
      ->type_name("TIME");
  add_parsed(app, "--ranks", given.ranks, options::RankList::parse,
             "Only these ranks, such as 0,4-7")
      ->type_name("LIST");
  add_text(app, "--table", given.table, "The table that csv writes; by default, timeline")
      ->type_name("TABLE")
      ->check(CLI::IsMember(tables));
  app.add_flag("--wall", given.wall, "For folded: count the time that threads are blocked too");
}

}  // namespace rankscope::cli
