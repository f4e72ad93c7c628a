#include "runtime/analysis/savings.hpp"

#include <fmt/format.h>

#include <cmath>

namespace rankscope::analysis {
namespace {

void state_saving(Loss& loss, std::int64_t length_ns) {
  constexpr double kNextToNothing = 0.002, kMostOfIt = 0.7;
  loss.saving_ns = std::clamp<std::int64_t>(loss.saving_ns, 0, std::max(length_ns, 0L));
  const std::string amount =
      os::format_duration(loss.saving_ns) + " of " + os::format_duration(length_ns);
  const char* const proviso = loss.saving_is_estimate ? ", if the excerpts are typical" : "";
  if (loss.saving_is_bound) {
    loss.text += fmt::format(" Fixing this would save about {}, at most{}.", amount, proviso);
  } else if (ratio(loss.saving_ns, length_ns) < kNextToNothing) {
    loss.text += " Fixing this alone would save next to nothing: other work sets the run's length.";
  } else {
    loss.text += fmt::format(" Fixing this would save about {}{}.", amount, proviso);
    if (loss.saving_ns < kMostOfIt * loss.extra_ns) {
      loss.evidence.emplace_back(
          "That is less than the extra work, since other work would then set the pace.");
    } else if (loss.levels_to_peers && loss.share_of_ranks >= kDiffuse) {
      loss.evidence.push_back(fmt::format(
          "That is if the extra work goes. Shared among all ranks, it would save about {}.",
          os::format_duration(std::llround(loss.saving_ns * (1 - loss.share_of_ranks)))));
    }
  }
}

// Sets the saving of each loss that has a fix. `by_step` lets their watches do the levelling.
void replay_fixes(const Setting& setting, const std::vector<Loss*>& losses, bool by_step,
                  const Progress& progress) {
  constexpr double kLongestNs = 1e18;
  if (losses.empty()) return;
  std::vector<Scenario> scenarios;
  std::vector<StepWatch*> watches;
  for (Loss* loss : losses) {
    if (loss->fix) scenarios.push_back(*loss->fix);
    if (!loss->watch) continue;
    watches.push_back(&*loss->watch);
    if (by_step) loss->watch->take_over(scenarios.back(), scenarios.size());
  }
  Replay replay(setting, PathBuilder(PathBuilder::Keep::kNothing), scenarios, watches);
  replay.run(progress);
  const Lanes& ends_ns = replay.end().lanes_ns;
  for (std::size_t index = 0; index < losses.size(); ++index) {
    const double saving_ns = ends_ns[0] - ends_ns[index + 1];
    losses[index]->saving_ns = std::llround(std::clamp(saving_ns, -kLongestNs, kLongestNs));
    losses[index]->saving_is_bound = false;
  }
}

}  // namespace

std::string saving_caveat(const Profile& profile) {
  constexpr double kNearlyWhole = 0.9;
  const auto recorded_ns = [&](const Rank& rank) {
    std::int64_t sum_ns = 0;
    for (const Interval window : rank.windows) sum_ns += window.end_ns - window.start_ns;
    return sum_ns;
  };
  const auto most = std::ranges::max_element(profile.ranks, {}, recorded_ns);
  if (most == profile.ranks.end() ||
      recorded_ns(*most) >= kNearlyWhole * (most->life.end_ns - most->life.start_ns)) {
    return "";
  }
  return fmt::format("The saving is for the {} that the timeline covers; the rest may add to it.",
                     os::format_duration(recorded_ns(*most)));
}

std::int64_t predict_savings(const Setting& setting, std::vector<Loss>& losses,
                             const std::optional<Loss>& what_if, const Progress& progress) {
  if (what_if) losses.push_back(*what_if);
  std::vector<Loss*> fixed;
  for (Loss& loss : losses) {
    if (loss.fix) fixed.push_back(&loss);
  }
  replay_fixes(setting, fixed, false, progress);
  std::erase_if(fixed, [](const Loss* loss) {
    return !loss->levels_to_peers || !loss->watch || !loss->watch->needs_factor_per_step();
  });
  replay_fixes(setting, fixed, true, [&](double) { progress(1); });

  const std::int64_t what_if_ns = what_if ? losses.back().saving_ns : 0;
  if (what_if) losses.pop_back();
  for (Loss& loss : losses) {
    if (loss.watch) {
      const auto [pattern, sentence] = loss.watch->course();
      loss.pattern = pattern;
      if (!pattern.empty()) loss.closing_evidence.push_back(sentence);
    }
    // They refer to the setting, which the loss may outlive.
    loss.watch.reset();
    loss.fix.reset();
  }
  return what_if_ns;
}

std::vector<Finding> state_savings(const Profile& profile, std::vector<Loss> losses) {
  constexpr std::string_view kOfRun = "% of the run";
  const std::string caveat = saving_caveat(profile);
  std::vector<Finding> findings;
  for (Loss& loss : losses) {
    const std::size_t share_at = loss.text.find(kOfRun);
    if (!caveat.empty() && rests_on_events(loss) && share_at != std::string::npos)
      loss.text.replace(share_at, kOfRun.size(), "% of the time kept");
    state_saving(loss, profile.span.end_ns - profile.span.start_ns);
    if (!caveat.empty() && !loss.saving_is_bound && !loss.saving_is_estimate)
      loss.evidence.push_back(caveat);
    std::ranges::move(loss.closing_evidence, std::back_inserter(loss.evidence));
    findings.push_back(std::move(loss));
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::saving_ns);
  findings.resize(std::min(findings.size(), kMaxFindings));
  return findings;
}

}  // namespace rankscope::analysis
