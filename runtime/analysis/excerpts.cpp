#include "runtime/analysis/excerpts.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

namespace rankscope::analysis {
namespace {

using Identity = std::tuple<std::string, Ranks, std::string, std::string>;

// The call in which the others wait most for a late rank may change, and so may its phase.
Identity identity_of(const Loss& loss) {
  if (loss.is_late()) return {"late", loss.ranks, "", ""};
  if (loss.kind != "gpu-idle") return {loss.kind, loss.ranks, "", ""};
  return {loss.kind, loss.ranks, loss.name, loss.phase};
}

std::int64_t length_ns(Interval period) { return period.end_ns - period.start_ns; }

// The time without events that is nearer to this excerpt than to any other.
std::int64_t unseen_ns(const Profile& profile, std::size_t index) {
  const Interval excerpt = profile.excerpts[index];
  Interval around = profile.span;
  for (const Rank& rank : profile.ranks) {
    for (const Interval window : rank.windows) {
      if (window.end_ns <= excerpt.start_ns)
        around.start_ns = std::max(around.start_ns, window.end_ns);
      if (window.start_ns >= excerpt.end_ns)
        around.end_ns = std::min(around.end_ns, window.start_ns);
    }
  }
  return (excerpt.start_ns - around.start_ns) / (index == 0 ? 1 : 2) +
         (around.end_ns - excerpt.end_ns) / (index + 1 == profile.excerpts.size() ? 1 : 2);
}

struct Recurrence {
  struct Sighting {
    Interval excerpt;
    Loss* loss;
  };

  std::vector<Sighting> sightings;
  double seen_saving_ns = 0, unseen_saving_ns = 0;
};

std::string where_seen(const Profile& profile, const Recurrence& recurrence) {
  const std::size_t count = recurrence.sightings.size();
  return fmt::format("{} of the {} excerpts of the run's middle, from {} to {}", count,
                     profile.excerpts.size(),
                     os::format_duration(recurrence.sightings.front().excerpt.start_ns),
                     os::format_duration(recurrence.sightings.back().excerpt.end_ns));
}

// Its figures are those of the excerpt in which its share is the median.
Loss told_by_one_excerpt(const Recurrence& recurrence) {
  std::vector<Recurrence::Sighting> sightings = recurrence.sightings;
  std::ranges::sort(sightings, {}, [](const auto& it) { return it.loss->share; });
  const auto [excerpt, typical] = sightings[(sightings.size() - 1) / 2];
  Loss loss = std::move(*typical);
  loss.text = fmt::format("In the {} from {}: {}", os::format_duration(length_ns(excerpt)),
                          os::format_duration(excerpt.start_ns), loss.text);
  loss.saving_ns = std::llround(recurrence.seen_saving_ns);
  return loss;
}

// Each rank's time in MPI is known for the whole run, and none can have waited for longer. Where
// no others are late, what the late ranks spent there themselves was no waiting.
std::int64_t most_to_save_ns(const Loss& loss, const Report& report, bool is_only_culprit) {
  if (report.gpu || !report.cpu_efficiency || !loss.is_late()) return report.run.wall_ns;
  const std::int64_t most_ns =
      std::ranges::max_element(report.ranks, {}, &RankSummary::mpi_ns)->mpi_ns;
  std::int64_t own_ns = is_only_culprit && loss.levels_to_peers ? most_ns : 0;
  for (const std::int32_t rank : loss.ranks) own_ns = std::min(own_ns, report.ranks[rank].mpi_ns);
  return most_ns - own_ns;
}

}  // namespace

void add_recurring_losses(const Profile& profile, const Report& report,
                          std::vector<std::vector<Loss>> found, std::vector<Loss>& losses) {
  std::map<Identity, Recurrence> recurrences;
  for (std::size_t index = 0; index < found.size(); ++index) {
    const Interval excerpt = profile.excerpts[index];
    const std::int64_t around_ns = unseen_ns(profile, index);
    for (Loss& loss : found[index]) {
      Recurrence& recurrence = recurrences[identity_of(loss)];
      const auto saving_ns =
          static_cast<double>(std::clamp(loss.saving_ns, 0L, length_ns(excerpt)));
      recurrence.sightings.push_back({excerpt, &loss});
      recurrence.seen_saving_ns += saving_ns;
      recurrence.unseen_saving_ns += saving_ns * ratio(around_ns, length_ns(excerpt));
    }
  }
  const auto culprits = std::ranges::count_if(
      recurrences, [](const auto& it) { return it.second.sightings.front().loss->is_late(); });
  for (const auto& [identity, recurrence] : recurrences) {
    // What one excerpt shows may have lasted no longer than the excerpt.
    if (recurrence.sightings.size() < 2 || recurrence.seen_saving_ns + recurrence.unseen_saving_ns <
                                               kOfWallTime * report.run.wall_ns) {
      continue;
    }
    const auto known = std::ranges::find(losses, identity, identity_of);
    Loss& loss =
        known != losses.end() ? *known : losses.emplace_back(told_by_one_excerpt(recurrence));
    loss.saving_ns =
        std::clamp<std::int64_t>(most_to_save_ns(loss, report, culprits == 1), loss.saving_ns,
                                 loss.saving_ns + std::llround(recurrence.unseen_saving_ns));
    loss.saving_is_estimate = true;
    loss.closing_evidence.push_back(
        fmt::format("It shows in {}.", where_seen(profile, recurrence)));

    // The totals alone could not say more than that these ranks work longer.
    const auto vague = std::ranges::find_if(losses, [&](const Finding& other) {
      return other.kind == "imbalance" && other.ranks == loss.ranks;
    });
    if (vague == losses.end() || !loss.is_late()) continue;
    loss.closing_evidence.push_back("By the whole run's exact totals: " + vague->text);
    losses.erase(vague);
  }
}

}  // namespace rankscope::analysis
