#include "runtime/analysis/worlds.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxWorlds = 32;  // Each is read on its own.

// The worlds count by the rank time that they had.
std::optional<Efficiency> efficiency_of_all(const std::vector<World>& worlds) {
  Efficiency sum;
  double weights = 0;
  for (const World& world : worlds) {
    if (!world.efficiency) continue;
    const double weight = 1.0 * world.ranks * world.efficiency->time_ns;
    weights += weight;
    sum.parallel += weight * world.efficiency->parallel;
    sum.communication += weight * world.efficiency->communication;
    sum.time_ns += world.efficiency->time_ns;
  }
  if (weights <= 0) return std::nullopt;
  return Efficiency{sum.parallel / weights, ratio(sum.parallel, sum.communication),
                    sum.communication / weights, std::nullopt, sum.time_ns};
}

}  // namespace

Worlds::Worlds(const Profile& profile) {
  std::map<std::int32_t, World> by_comm;
  Rows<std::int32_t> world_of(profile.ranks.size(), kNone);
  bool share_ranks = false;
  for (const ProcessRow& process : profile.processes) {
    if (process.world < 0 || process.rank < 0) continue;
    const std::int32_t before = std::exchange(world_of[process.rank], process.world);
    share_ranks = share_ranks || (before >= 0 && before != process.world);
    World& world = by_comm.try_emplace(process.world, World{process.command, 0, process.start_ns})
                       .first->second;
    ++world.ranks;
    world.start_ns = std::min(world.start_ns, process.start_ns);
    world.end_ns = std::max(world.end_ns, process.end_ns);
  }
  if (!share_ranks || profile.reader.rows(EventRow::kTable) == 0) return;

  std::vector<std::pair<std::int32_t, World>> all(by_comm.begin(), by_comm.end());
  std::ranges::stable_sort(all, {}, [](const auto& entry) { return entry.second.start_ns; });
  for (const auto& [comm, world] : all) worlds_.push_back(world);
  places_ = largest_by(
      worlds_, [](const World& it) { return std::max(it.end_ns - it.start_ns, 1L); }, kMaxWorlds);
  std::ranges::sort(places_);
  for (const std::size_t place : places_) analysed_.push_back(all[place].first);

  are_connected_ = std::ranges::any_of(profile.names, [](const Name& name) {
    const std::string_view call = name.mpi.function;
    return call.starts_with("Comm_spawn") || call == "Comm_accept" || call == "Comm_join";
  });
  has_gpus_outside_ = std::ranges::any_of(profile.tracks, [&](const Track& track) {
    return track.is_stream && profile.processes[track.process].world < 0;
  });
}

bool Worlds::replace(const Finding& loss) const {
  return !worlds_.empty() && loss.kind != "overhead" && loss.kind != "io-small-calls" &&
         !loss.kind.starts_with("thread") && !(has_gpus_outside_ && loss.kind.starts_with("gpu"));
}

bool Worlds::cannot_judge(const Finding& loss) const {
  return are_connected_ && (loss.kind == "communication" || loss.kind == "startup");
}

void Worlds::combine(std::vector<Report> parts, Report& report,
                     std::vector<Finding>& losses) const {
  if (worlds_.empty()) return;
  report.worlds = worlds_;
  std::vector<Finding> hangs;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    World& world = report.worlds[places_[index]];
    world.efficiency = parts[index].cpu_efficiency;
    for (Finding& finding : parts[index].findings) {
      finding.world = static_cast<std::int32_t>(places_[index]);
      finding.text = fmt::format("World {} ({}, {}): {}", finding.world, brief(world.command),
                                 os::counted(world.ranks, "rank"), finding.text);
      if (finding.kind == "deadlock" || finding.kind == "hang") {
        if (hangs.empty()) report.ending = parts[index].ending;
        hangs.push_back(std::move(finding));
      } else if (finding.kind != "ended-early" && finding.kind != "mismatch") {
        losses.push_back(std::move(finding));
      }
    }
  }
  if (!hangs.empty()) {
    std::erase_if(report.findings, [](const Finding& finding) {
      return finding.kind == "deadlock" || finding.kind == "hang" || finding.ranks.empty();
    });
    report.findings.insert(report.findings.begin(), hangs.begin(), hangs.end());
  }
  keep_largest(
      losses, [](const Finding& loss) { return loss.saving_ns + 1; }, kMaxFindings);
  report.cpu_efficiency = efficiency_of_all(report.worlds);
  if (!report.replay) return;
  std::vector<std::string>& unseen = report.replay->unseen;
  unseen.emplace_back(
      "Here and in the tables, ranks of the same number in different worlds are one.");
  if (are_connected_) unseen.emplace_back("Calls that wait for another world keep their lengths.");
  if (worlds_.size() > parts.size()) {
    unseen.push_back(fmt::format("Only the {} longest of {} worlds are searched for losses.",
                                 parts.size(), os::format_count(std::ssize(worlds_))));
  }
}

}  // namespace rankscope::analysis
