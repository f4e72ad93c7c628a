#include "runtime/analysis/findings.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstring>

#include "runtime/analysis/gpu_hang.hpp"
#include "runtime/analysis/standing.hpp"
#include "runtime/analysis/wait_graph.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxNamedInCycle = 4;

std::string call_phrase(const Ending::Blocked& group) {
  const std::string at = group.site.file.empty() ? "" : " at " + brief(line_text(group.site));
  return (group.detail.empty() ? group.name : fmt::format("{} ({})", group.name, group.detail)) +
         at;
}

std::string outcome_phrase(const std::string& outcome) {
  return std::string(Outcome::parse(outcome).value_or(Outcome("failed"))->meaning);
}

// Only a rank's parent learns of the signal that ended it, and that may be a launcher.
bool status_unknown(const RankSummary& rank) { return rank.exit_code < 0 && rank.signal <= 0; }

// Launchers end the remaining ranks with these.
bool may_have_been_stopped(const RankSummary& rank) {
  return status_unknown(rank) || rank.signal == SIGTERM || rank.signal == SIGKILL ||
         rank.signal == SIGINT;
}

class Explainer {
 public:
  Explainer(const Measurements& measured, const WaitGraph& graph)
      : measured_(measured),
        profile_(measured.setting.profile),
        host_(measured.host),
        replay_(measured.replay),
        report_(measured.report),
        graph_(graph) {}

  [[nodiscard]] Finding deadlock(const Ranks& cycle) const {
    if (std::optional<Finding> skip = skipped_collective(cycle)) return std::move(*skip);
    Finding finding = cycle_of_waits(cycle);
    finding.set_spot(graph_.group_of(cycle.front()).site);
    return finding;
  }

  // Where ranks wait for each other in different steps, those ahead have passed the others' call
  // by.
  [[nodiscard]] std::optional<Finding> skipped_collective(const Ranks& cycle) const {
    const auto step_of = [&](std::int32_t rank) { return measured_.training.last_step(rank); };
    const std::int32_t behind = std::ranges::min(cycle, {}, step_of);
    const Ending::Blocked& group = graph_.group_of(behind);
    Ranks ahead = group.waits_for;
    std::erase_if(
        ahead, [&](int rank) { return step_of(rank) <= step_of(behind) || !graph_.stuck(rank); });
    if (step_of(behind) < 0 || ahead.empty()) return std::nullopt;
    Finding finding{
        .kind = "deadlock",
        .text = fmt::format(
            "Deadlock: {} skipped {} in step {}, where {} wait{} for {}. Nothing moved for {}{}.",
            os::format_ranks(ahead), call_phrase(group), step_of(behind),
            os::format_ranks(group.ranks), group.ranks.size() == 1 ? "s" : "",
            ahead.size() == 1 ? "it" : "them", os::format_duration(graph_.together_ns(cycle)),
            in_phase(behind)),
        .evidence = {fmt::format("Rank {} went on to step {}, and waits in {}{}.", ahead[0],
                                 step_of(ahead[0]), call_phrase(graph_.group_of(ahead[0])),
                                 in_phase(ahead[0]))},
        .ranks = ahead,
        .name = group.name,
        .phase = last_phase(behind)};
    finding.set_spot(group.site);
    return finding;
  }

  [[nodiscard]] Finding cycle_of_waits(const Ranks& cycle) const {
    if (const Ending::Blocked& group = graph_.group_of(cycle.front());
        group.ranks.size() > 1 && std::ranges::includes(group.waits_for, group.ranks)) {
      return {.kind = "deadlock",
              .text = fmt::format("Deadlock: {} wait in {}, and every rank that could send is "
                                  "stuck too. Nothing moved for {}{}.",
                                  os::format_ranks(group.ranks), call_phrase(group),
                                  os::format_duration(graph_.together_ns(group.ranks)),
                                  in_phase(cycle[0])),
              .ranks = group.ranks,
              .name = group.name,
              .phase = last_phase(cycle.front())};
    }
    std::string text = fmt::format("Deadlock: rank {}", cycle.front());
    for (std::size_t step = 0; step < std::min(cycle.size(), kMaxNamedInCycle); ++step) {
      text +=
          fmt::format("{} waits in {} for rank {}", step > 0 ? ", which" : "",
                      call_phrase(graph_.group_of(cycle[step])), cycle[(step + 1) % cycle.size()]);
    }
    if (cycle.size() > kMaxNamedInCycle) {
      text += fmt::format(", and so on through {} back to rank {}",
                          os::counted(std::ssize(cycle), "rank"), cycle.front());
    }
    Finding finding{.kind = "deadlock",
                    .text = graph_.is_undated(cycle[0])
                                ? text + "."
                                : fmt::format("{}. Nothing moved for {}{}.", text,
                                              os::format_duration(graph_.together_ns(cycle)),
                                              in_phase(cycle[0])),
                    .ranks = cycle,
                    .name = graph_.group_of(cycle.front()).name,
                    .phase = last_phase(cycle.front())};
    std::sort(finding.ranks.begin(), finding.ranks.end());
    Ranks behind = graph_.stuck_ranks();
    std::erase_if(behind, [&](int rank) {
      return std::binary_search(finding.ranks.begin(), finding.ranks.end(), rank);
    });
    if (!behind.empty()) finding.evidence = {"Also stuck: " + os::format_ranks(behind) + "."};
    return finding;
  }

  // Follows the waits from the longest-stuck rank to one that was waiting for nobody.
  [[nodiscard]] std::optional<Finding> hang() const {
    const Ranks stuck = graph_.stuck_ranks();
    if (stuck.empty()) return std::nullopt;
    std::int32_t waiter = *std::max_element(stuck.begin(), stuck.end(), [&](int a, int b) {
      return std::pair(!graph_.is_in_io(a), graph_.blocked_ns(a)) <
             std::pair(!graph_.is_in_io(b), graph_.blocked_ns(b));
    });
    Ranks culprits;
    for (std::size_t step = 0; step < stuck.size() && culprits.empty(); ++step) {
      const Ranks& targets = graph_.group_of(waiter).waits_for;
      if (targets.empty()) break;
      std::copy_if(targets.begin(), targets.end(), std::back_inserter(culprits), [&](int rank) {
        return !graph_.stuck(rank) || graph_.group_of(rank).waits_for.empty() ||
               ended_before(rank, waiter);
      });
      if (culprits.empty()) waiter = targets.front();
    }
    const Ending::Blocked& group = graph_.group_of(waiter);
    Finding finding{.kind = "hang", .ranks = culprits, .name = group.name};
    finding.text = fmt::format("{} waited {} in {}", os::capitalised(os::format_ranks(group.ranks)),
                               os::format_duration(group.blocked_ns), call_phrase(group));
    if (culprits.empty()) {
      finding.text += fmt::format("{}, until the run {}.", in_phase(waiter),
                                  outcome_phrase(report_.run.outcome));
      finding.phase = last_phase(waiter);
      finding.set_spot(group.site);
      if (graph_.is_in_io(waiter)) finding.ranks = group.ranks;
      return finding;
    }
    if (const std::string why = why_healthy(waiter, culprits); !why.empty()) {
      Finding ended = early_end(kNone);
      ended.evidence = {
          fmt::format("{} for {}, {}.", finding.text, os::format_ranks(culprits), why)};
      return ended;
    }
    const std::int32_t first = culprits.front();
    finding.text += fmt::format(" for {}{} {}.", os::format_ranks(culprits),
                                culprits.size() == 1 ? ", which" : fmt::format(". Rank {}", first),
                                fate(first, waiter));
    finding.phase = last_phase(first);
    if (const Spot spot = whereabouts(first, waiter); !spot.function.empty()) {
      finding.set_spot(spot);
      finding.text += fmt::format(" It was in {}, {}.", place_text(spot), doing_text(spot));
    }
    if (stuck.size() > group.ranks.size())
      finding.evidence = {"Stuck in all: " + os::format_ranks(stuck) + "."};
    return finding;
  }

  [[nodiscard]] std::optional<Finding> gpu_hang(const Ranks& cycle) const {
    std::optional<Finding> finding = explain_gpu_hang(profile_, graph_, cycle);
    if (!finding || finding->ranks.empty()) return finding;
    const std::int32_t first = finding->ranks[0];
    const std::int32_t waiter = graph_.stuck_ranks()[0];
    finding->phase = last_phase(first);
    if (profile_.ranks[first].node < 0) {
      finding->evidence.push_back(
          fmt::format("Nothing is known of rank {}, which may have died.", first));
    } else if (!graph_.is_undated(waiter) && !graph_.is_stuck_on_gpu(first)) {
      finding->evidence.push_back(fmt::format("Rank {} {}.", first, fate(first, waiter)));
      if (const Spot spot = whereabouts(first, waiter); !spot.function.empty()) {
        finding->set_spot(spot);
        finding->evidence.push_back(
            fmt::format("It was in {}, {}.", place_text(spot), doing_text(spot)));
      }
    }
    return finding;
  }

  // The first rank to fail by itself, or -1.
  [[nodiscard]] std::int32_t first_failure() const {
    const bool stopped = report_.run.outcome == Outcome("timeout") ||
                         report_.run.outcome == Outcome("cancelled") ||
                         report_.run.outcome == Outcome("running");
    std::int32_t first = -1;
    for (std::int32_t rank = 0; !stopped && profile_.ranks.has(rank); ++rank) {
      const RankSummary& end = report_.ranks[rank];
      const bool failed = end.exit_code != 0 || end.signal > 0;
      if (failed && (first < 0 || order_of_failing(rank) < order_of_failing(first))) first = rank;
    }
    return first;
  }

  // Whether the rank's end is the story, rather than the launcher's clean-up after a hang.
  [[nodiscard]] bool failed_by_itself(std::int32_t rank) const {
    // A watchdog ends the ranks that wait, not the one that they wait for.
    return rank >= 0 && !graph_.is_stuck_on_gpu(rank) &&
           (!may_have_been_stopped(report_.ranks[rank]) || graph_.stuck_ranks().empty());
  }

  [[nodiscard]] Finding early_end(std::int32_t failed) const {
    Finding finding{.kind = "ended-early"};
    if (failed < 0) {
      finding.text =
          fmt::format("The run {} after {}{}.", outcome_phrase(report_.run.outcome),
                      os::format_duration(report_.run.wall_ns),
                      report_.cpu_efficiency ? ", with no rank stuck in " + report_.library : "");
      return finding;
    }
    finding.text =
        fmt::format("The run {}: first, rank {} on {} {}.", outcome_phrase(report_.run.outcome),
                    failed, report_.ranks[failed].host, how_it_ended(failed));
    finding.ranks = {failed};
    finding.phase = last_phase(failed);
    for (const Ending::Blocked& group : graph_.groups()) {
      if (finding.evidence.size() < kMaxNamedInCycle &&
          std::binary_search(group.waits_for.begin(), group.waits_for.end(), failed)) {
        finding.evidence.push_back(fmt::format("{} waited for it in {}.",
                                               os::capitalised(os::format_ranks(group.ranks)),
                                               call_phrase(group)));
      }
    }
    return finding;
  }

 private:
  // Why a long wait in a run that was stopped from outside is no hang, or nothing.
  [[nodiscard]] std::string why_healthy(int waiter, const Ranks& awaited) const {
    constexpr std::int64_t kRecentNs = 1'000'000'000;
    const std::int64_t waited_ns = graph_.blocked_ns(waiter);
    const auto is_running = [&](int rank) {
      return profile_.ranks[rank].node >= 0 && (!graph_.stuck(rank) || graph_.is_in_io(rank)) &&
             !ended_before(rank, waiter);
    };
    const auto goes_on = [&](int rank) {
      const Replay::Standing& standing = replay_.standing(rank);
      return end_ns(rank) - standing.progress_ns <
             std::min(waited_ns / 2, std::max(kRecentNs, 2 * standing.longest_steps_ns[1]));
    };
    if (report_.run.outcome == Outcome("node_fail") || !std::ranges::all_of(awaited, is_running))
      return "";
    if (std::ranges::all_of(awaited, goes_on)) return "which kept making progress";
    const std::int64_t usual_ns = replay_.standing(waiter).longest_calls_ns[1];
    return waited_ns < 2 * usual_ns ? "much as in earlier rounds" : "";
  }

  // Where a rank was in the later half of the time in which the other waited for it.
  [[nodiscard]] Spot whereabouts(int rank, int waiter) const {
    if (ended_before(rank, waiter)) return {};
    return measured_.samples.whereabouts({{rank, end_ns(waiter) - graph_.blocked_ns(waiter) / 2}})
        .front();
  }
  [[nodiscard]] std::int64_t end_ns(int rank) const { return profile_.ranks[rank].life.end_ns; }
  // Ranks that an inner launcher started are seen to end together, in one of the agent's passes.
  [[nodiscard]] std::pair<std::int64_t, bool> order_of_failing(int rank) const {
    return {host_.abort_ns(rank) >= 0 ? host_.abort_ns(rank) : end_ns(rank),
            may_have_been_stopped(report_.ranks[rank])};
  }
  [[nodiscard]] bool ended_before(int rank, int waiter) const {
    std::int64_t margin_ns = graph_.blocked_ns(waiter) / 2;
    if (report_.run.outcome == Outcome("failed") && status_unknown(report_.ranks[rank])) {
      margin_ns = std::min(margin_ns, kEndIsSeenWithinNs);
    }
    return end_ns(rank) < end_ns(waiter) - margin_ns;
  }
  [[nodiscard]] std::string last_phase(int rank) const {
    return profile_.phase_path(host_.last_phase(rank));
  }
  [[nodiscard]] std::string in_phase(int rank) const {
    return host_.last_phase(rank) < 0 ? "" : ", in phase " + last_phase(rank);
  }

  [[nodiscard]] std::string how_it_ended(int rank) const {
    const RankSummary& end = report_.ranks[rank];
    if (host_.abort_ns(rank) >= 0) {
      return fmt::format("called MPI_Abort{} at {}{}",
                         end.exit_code >= 0 ? fmt::format(" with status {}", end.exit_code) : "",
                         os::format_duration(host_.abort_ns(rank)), in_phase(rank));
    }
    std::string how = "ended abruptly";
    if (end.signal > 0) {
      how = fmt::format("was killed by signal {} ({})", end.signal, strsignal(end.signal));
    } else if (end.exit_code >= 0) {
      how = fmt::format("exited with status {}", end.exit_code);
    }
    return fmt::format("{} at {}{}{}", how, os::format_duration(end_ns(rank)),
                       graph_.blocked(rank) ? ", in " + graph_.group_of(rank).name : "",
                       in_phase(rank));
  }

  [[nodiscard]] std::string fate(int rank, int waiter) const {
    const RankSummary& end = report_.ranks[rank];
    if (report_.run.outcome == Outcome("node_fail") && status_unknown(end)) {
      return end.host.empty() ? "was lost with its node" : "was lost with node " + end.host;
    }
    if (report_.run.outcome == Outcome("running") && end.node < 0) return "did not answer";
    if (ended_before(rank, waiter)) return how_it_ended(rank);
    return fmt::format("was {} when the run {}{}",
                       graph_.is_in_io(rank)      ? "in " + call_phrase(graph_.group_of(rank))
                       : graph_.blocked(rank)     ? "in " + graph_.group_of(rank).name
                       : graph_.nccl_wait(waiter) ? "still running"
                                                  : "outside " + report_.library,
                       outcome_phrase(report_.run.outcome), in_phase(rank));
  }

  const Measurements& measured_;
  const Profile& profile_;
  const HostTime& host_;
  const Replay& replay_;
  const Report& report_;
  const WaitGraph& graph_;
};

void say_when_waiting_began(const WaitGraph& graph, Finding& finding) {
  const Ranks stuck = graph.stuck_ranks();
  if (stuck.empty() || finding.kind == "ended-early") return;
  const Ending::Blocked& first =
      graph.group_of(std::ranges::max(stuck, {}, [&](int rank) { return graph.blocked_ns(rank); }));
  if (first.blocked_ns == 0) return;
  finding.example = {first.since_ns, first.since_ns + first.blocked_ns};
  finding.evidence.push_back(
      fmt::format("The waiting began {} into the run.", os::format_duration(first.since_ns)));
}

// In a ring each rank waits for another, which would make as many groups as ranks.
std::vector<Ending::Blocked> joined_alike(const std::vector<Ending::Blocked>& groups) {
  constexpr std::size_t kMostAlike = 8;
  std::map<std::pair<std::string, std::string>, std::vector<const Ending::Blocked*>> by_call;
  for (const Ending::Blocked& group : groups) by_call[{group.name, group.detail}].push_back(&group);
  std::vector<Ending::Blocked> joined;
  for (const Ending::Blocked& group : groups) {
    const std::vector<const Ending::Blocked*>& alike = by_call[{group.name, group.detail}];
    if (alike.size() > kMostAlike && &group != alike.front()) continue;
    Ending::Blocked& sum = joined.emplace_back(group);
    if (alike.size() <= kMostAlike) continue;
    for (const Ending::Blocked* other : alike) {
      sum.ranks.insert(sum.ranks.end(), other->ranks.begin(), other->ranks.end());
      sum.waits_for.insert(sum.waits_for.end(), other->waits_for.begin(), other->waits_for.end());
      if (other->blocked_ns <= sum.blocked_ns) continue;
      sum.blocked_ns = other->blocked_ns;
      sum.since_ns = other->since_ns;
    }
    make_set(sum.ranks);
    make_set(sum.waits_for);
  }
  return joined;
}

// The other ranks' communication may fail in turn, so the first rank to end is described.
std::optional<Finding> find_gpu_fault(const Measurements& measured) {
  const Profile& profile = measured.setting.profile;
  Finding finding{.kind = "gpu-fault"};
  const Note* first = nullptr;
  for (const Note& note : measured.report.notes) {
    if (note.code != NoteCode("gpu-fault") || !profile.ranks.has(note.rank)) continue;
    finding.ranks.push_back(note.rank);
    if (first == nullptr ||
        profile.ranks[note.rank].life.end_ns < profile.ranks[first->rank].life.end_ns)
      first = &note;
  }
  if (first == nullptr || profile.world >= 0) return std::nullopt;
  make_set(finding.ranks);
  finding.text = fmt::format("The GPU work of rank {} failed: {}.", first->rank, first->text);
  if (finding.ranks.size() > 1)
    finding.evidence.push_back("GPU work failed on " + os::format_ranks(finding.ranks) + ".");
  if (first->text.find("it was in one of") != std::string::npos)
    finding.evidence.emplace_back("With CUDA_LAUNCH_BLOCKING=1, the profile names the kernel.");
  return finding;
}

}  // namespace

void explain_ending(const Measurements& measured, Report& report) {
  const Profile& profile = measured.setting.profile;
  if (auto fault = find_gpu_fault(measured)) report.findings.push_back(std::move(*fault));
  const auto after_fault = std::ssize(report.findings);
  if (report.run.outcome == Outcome("ok") || report.run.outcome.empty()) {
    const std::vector<PendingRow> no_work(profile.ranks.size());
    if (auto mismatch = LastCalls(profile, no_work).mismatch())
      report.findings.push_back(std::move(*mismatch));
    return;
  }
  WaitGraph graph(profile, measured.host, measured.replay);
  graph.find_missing_sites(measured.samples);
  const Explainer explainer(measured, graph);
  Ending ending{graph.find_cycle(), joined_alike(graph.groups())};
  const std::int32_t failed = explainer.first_failure();
  std::optional<Finding> finding;
  if (!explainer.failed_by_itself(failed)) finding = explainer.gpu_hang(ending.cycle);
  if (!finding && !ending.cycle.empty()) {
    finding = explainer.deadlock(ending.cycle);
  } else if (!finding && !explainer.failed_by_itself(failed)) {
    finding = explainer.hang();
  }
  if (!finding) finding = explainer.early_end(failed);
  say_when_waiting_began(graph, *finding);
  for (const std::int32_t rank : graph.stuck_ranks()) {
    finding->cost_ns += graph.blocked_ns(rank);
  }
  finding->share =
      Budget{1.0 * std::ssize(report.ranks), report.run.wall_ns}.share(finding->cost_ns);
  const bool is_running = report.run.outcome == Outcome("running");
  const bool goes_well = is_running && finding->kind == "ended-early";
  if (is_running) report.stacks = find_stacks(measured, graph, finding->ranks);
  if (!goes_well)
    report.findings.insert(report.findings.begin() + after_fault, std::move(*finding));
  if (const auto& mismatch = graph.mismatch())
    report.findings.insert(report.findings.begin(), *mismatch);
  keep_largest(ending.blocked, [](const Ending::Blocked& group) {
    return group.blocked_ns > 0 ? group.blocked_ns : std::ssize(group.ranks);
  });
  report.ending = std::move(ending);
}

}  // namespace rankscope::analysis
