#include "runtime/analysis/critical_path.hpp"

#include <fmt/format.h>

#include <cmath>

#include "runtime/analysis/ranks.hpp"

namespace rankscope::analysis {
namespace {

PathTime path_row(const Setting& setting, const Piece& piece, std::int64_t time_ns) {
  const Profile& profile = setting.profile;
  return {.rank = piece.rank,
          .phase = setting.phases.path(piece.phase),
          .name = profile.name_text(piece.name),
          .category = category_of(profile, piece),
          .time_ns = time_ns,
          .share = std::min(ratio(time_ns, profile.reader.run().wall_ns), 1.0)};
}

std::vector<std::string> unseen(const Report& report, const std::vector<std::int32_t>& servers) {
  std::vector<std::string> sentences{
      "Waiting in the program's own code, as for a lock or a file, counts as work."};
  const auto add = [&](bool applies, std::string sentence) {
    if (applies) sentences.push_back(std::move(sentence));
  };
  add(!servers.empty(), "The idling of " + os::format_ranks(servers) +
                            ", in serving the others, is no loss. Tasks are not handed out anew.");
  add(report.gpu.has_value(), "Which stream or event a wait was for is told from the times.");
  add(report.traced_ranks < std::ssize(report.ranks),
      "Waiting for a rank with no timeline counts as transfer.");
  add(std::ranges::any_of(
          report.critical_path,
          [](const PathTime& row) { return row.category == "unrecorded" && row.share >= 0.01; }),
      "Time outside the recorded windows stays as it was, so a replay saves none of it.");
  add(report.lost_events > 0, "Calls after lost events are not matched, and keep their lengths.");
  add(std::ranges::any_of(report.names,
                          [](const NameTime& name) {
                            return name.mpi.role == "transfer" &&
                                   !name.text.starts_with("MPI_File");
                          }),
      "One-sided calls other than fences keep their lengths.");
  add(report.run.outcome != Outcome("ok") && !report.run.outcome.empty(),
      "It ends with the last call that returned.");
  return sentences;
}

}  // namespace

std::string category_of(const Profile& profile, const Piece& piece) {
  if (is_on_gpu(profile, piece.name)) return Category("nccl").text();
  if (piece.name >= 0) return profile.names[piece.name].category;
  using enum Piece::Use;
  return piece.use == kStartup      ? "startup"
         : piece.use == kLatency    ? "latency"
         : piece.use == kUnrecorded ? "unrecorded"
                                    : "code";
}

bool is_network(const Profile& profile, const Piece& piece) {
  return piece.use == Piece::Use::kTransfer &&
         !profile.names[piece.name].text.starts_with("MPI_File");
}

std::string path_label(const PathTime& row) {
  if (!row.name.empty()) return os::without_parameters(row.name);
  if (!row.function.empty()) return "own code; hottest: " + os::without_parameters(row.function);
  return row.category == "code" ? "own code" : "(" + row.category + ")";
}

void describe_replay(const Setting& setting, const Replay& replay, const Samples& samples,
                     Report& report) {
  const Moment& end = replay.end();
  if (end.time_ns == kNever) return;
  const std::vector<Pieces::Total>& pieces = replay.pieces();
  std::vector<std::int64_t> on_path_ns(pieces.size());
  for (const Stretch& stretch : end.path.stretches())
    on_path_ns[stretch.piece] += stretch.length_ns;
  const std::vector<std::size_t> order = largest(on_path_ns);

  std::vector<std::uint64_t> places;
  for (const std::size_t id : order) {
    report.critical_path.push_back(path_row(setting, pieces[id], on_path_ns[id]));
    places.push_back(pair_key(pieces[id].rank, pieces[id].phase));
  }
  const std::vector<std::string> functions = samples.hottest_outside_mpi(setting.phases, places);
  for (std::size_t row = 0; row < order.size(); ++row) {
    PathTime& time = report.critical_path[row];
    time.function = time.category == "code" ? functions[row] : time.name;
  }

  Replayed replayed{.error_ns = std::llround(end.lanes_ns[0] - static_cast<double>(end.time_ns))};
  replayed.length_ns = report.run.wall_ns + replayed.error_ns;
  for (std::int32_t rank = 0; setting.roles.has(rank); ++rank) {
    if (setting.roles[rank].serves) replayed.servers.push_back(rank);
  }
  replayed.unseen = unseen(report, replayed.servers);
  report.replay = std::move(replayed);
}

TracedPath trace_critical_path(Profile profile, Interval window, std::int64_t most_stretches,
                               const Progress& progress) {
  profile.span = {std::max(window.start_ns, 0L), std::min(window.end_ns, profile.span.end_ns)};
  constexpr std::int64_t kMostRanksApart = 64;
  const Setting setting{profile, FoldedPhases(profile),
                        find_roles(profile, summarise_ranks(profile))};
  const std::int64_t apart = std::min<std::int64_t>(profile.ranks.size(), kMostRanksApart);
  const bool is_large = profile.reader.rows(EventRow::kTable) > most_stretches / 2;
  const std::int64_t shortest_ns =
      is_large ? (profile.span.end_ns - profile.span.start_ns) / most_stretches * apart : 0;
  Replay replay(setting, PathBuilder(PathBuilder::Keep::kOrder, shortest_ns));
  replay.run(progress);
  std::vector<PathStretch> path;
  std::int64_t start_ns = 0;
  for (const Stretch& stretch : replay.end().path.stretches()) {
    start_ns = std::max(start_ns, stretch.end_ns - stretch.length_ns);
    if (stretch.end_ns <= start_ns) continue;
    path.push_back({path_row(setting, replay.pieces()[stretch.piece], stretch.end_ns - start_ns),
                    stretch.end_ns});
    start_ns = stretch.end_ns;
  }
  return {std::move(path), shortest_ns};
}

}  // namespace rankscope::analysis
