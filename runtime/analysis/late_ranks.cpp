// Finds the ranks that others wait for, and the work that makes them late.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numeric>

#include "runtime/analysis/findings.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kFewRounds = 20, kTooFewRounds = 2;
// A phase, function or kernel is named when it holds this much of a rank's extra time.
constexpr double kExplains = 0.3;

// The fewest indexes that hold most of the weight, ascending.
Ranks holding_most(const std::vector<std::int64_t>& weights) {
  double left = 0.9 * std::accumulate(weights.begin(), weights.end(), 0.0);
  Ranks ranks;
  const std::vector<std::size_t> order = largest(weights, weights.size());
  for (const std::size_t rank : order) {
    if (left <= 0 && weights[rank] < weights[order.front()] / 2) break;
    left -= static_cast<double>(weights[rank]);
    ranks.push_back(static_cast<std::int32_t>(rank));
  }
  std::sort(ranks.begin(), ranks.end());
  return ranks;
}

class LateRanks {
 public:
  LateRanks(const Measurements& measured, const Workloads& workloads, Findings& findings)
      : measured_(measured),
        profile_(measured.setting.profile),
        waits_(measured.replay.waits()),
        report_(measured.report),
        workloads_(workloads),
        findings_(findings),
        traced_{static_cast<double>(profile_.traced_ranks), measured.host.recorded_span_ns()},
        is_named_(report_.ranks.size()) {
    for (const RankSummary& rank : report_.ranks) caused_ns_ += rank.caused_ns;
  }

  void find() {
    constexpr std::size_t kMostTries = 16;
    const std::vector<std::size_t> order = largest_by(
        report_.ranks, [](const RankSummary& r) { return r.caused_ns; }, report_.ranks.size());
    std::size_t tries = 0;
    for (const std::size_t rank : order) {
      if (!is_named_[rank] && tries++ < kMostTries) try_rank(static_cast<std::int32_t>(rank));
    }
    for (const Culprits& culprits : culprits_) add_late(culprits.ranks);
    Ranks rest;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (!is_named_[rank]) rest.push_back(rank);
    }
    if (waits_matter(caused_by(rest), kDiffuse)) add_scattered(rest, caused_by(rest));
  }

 private:
  struct Culprits {
    Ranks ranks;
    std::optional<Workloads::Slot> slot;
    std::int32_t comm = kNone;
  };

  [[nodiscard]] std::int64_t caused_by(const Ranks& ranks) const {
    std::int64_t sum_ns = 0;
    for (const std::int32_t rank : ranks) sum_ns += report_.ranks[rank].caused_ns;
    return sum_ns;
  }

  // The waits that those ranks cause in most steps of a training run.
  [[nodiscard]] std::int64_t caused_step_by_step(const Ranks& ranks) const {
    std::int64_t sum_ns = 0;
    for (const Waits::Cause& cause : measured_.replay.waits().causes()) {
      if (report_.training && 2 * cause.count >= report_.training->steps &&
          training_part(profile_, cause.phase) && contains(ranks, cause.rank)) {
        sum_ns += cause.total_ns();
      }
    }
    return sum_ns;
  }

  [[nodiscard]] bool is_from_root(const Waits::Cause& cause) const {
    if (cause.name < 0) return false;
    const std::string_view function = profile_.names[cause.name].mpi.function;
    return function == "Bcast" || function.starts_with("Scatter");
  }

  // Of equally slow ranks, chance decides which comes last, so the others are found by their work.
  [[nodiscard]] Ranks equals_of(std::int32_t late, const Workloads::Excess& excess,
                                const Waits::Cause& chief) const {
    constexpr double kEqualWithin = 0.07;
    if (is_from_root(chief)) return {late};
    std::int64_t least_ns = excess.own_ns;
    for (const std::int32_t rank : workloads_.peers())
      least_ns = std::min(least_ns, workloads_.of(rank, excess.slot));
    const Ranks& members = profile_.comms[chief.comm].members;
    Ranks equals;
    for (const std::int32_t rank : workloads_.peers()) {
      const double shortfall =
          ratio(excess.own_ns - workloads_.of(rank, excess.slot), excess.own_ns - least_ns);
      const bool is_late_too = report_.ranks[rank].caused_ns >= report_.ranks[late].caused_ns / 4;
      if (!is_named_[rank] && (members.empty() || contains(members, rank)) &&
          shortfall <= (is_late_too ? 0.5 : kEqualWithin) && shortfall >= -0.5) {
        equals.push_back(rank);
      }
    }
    return equals;
  }

  [[nodiscard]] std::int64_t extra_work_ns(const Ranks& ranks) const {
    std::int64_t sum_ns = 0;
    for (const Workloads::Excess& excess : workloads_.excesses(ranks))
      sum_ns = saturating_sum(sum_ns, excess.extra_ns());
    return sum_ns;
  }

  void try_rank(std::int32_t rank) {
    const bool is_odd = stands_out(ratio(report_.ranks[rank].caused_ns, caused_ns_), traced_.count);
    const Waits::Cause chief = causes_by_call({rank}).front();
    Culprits found{{rank}, std::nullopt, chief.comm};
    if (const auto excesses = workloads_.excesses({rank}); !excesses.empty()) {
      const Ranks equals = equals_of(rank, excesses.front(), chief);
      // Among many ranks some are late by chance. A real culprit also has more work.
      const double waited_ns = ratio(caused_by(equals), traced_.count - std::ssize(equals));
      if (waited_ns > 0 && extra_work_ns(equals) >= (is_odd ? kExplains : 0.5) * waited_ns)
        found = {equals, excesses.front().slot, chief.comm};
    }
    const bool matters = waits_matter(caused_by(found.ranks), kWithOneCause) ||
                         findings_.matters_to_steps(not_hidden(caused_step_by_step(found.ranks)),
                                                    traced_, kWithOneCause);
    if ((!found.slot && !is_odd) || !matters) return;
    for (const std::int32_t named : found.ranks) is_named_[named] = true;
    const auto alike = std::ranges::find_if(culprits_, [&](const Culprits& earlier) {
      return found.slot && earlier.slot == found.slot && earlier.comm == found.comm;
    });
    if (alike == culprits_.end()) return culprits_.push_back(std::move(found));
    alike->ranks.insert(alike->ranks.end(), found.ranks.begin(), found.ranks.end());
    std::ranges::sort(alike->ranks);
  }

  // What those ranks caused, summed by kind and call, largest first.
  [[nodiscard]] std::vector<Waits::Cause> causes_by_call(const Ranks& ranks) const {
    std::map<std::tuple<WaitKind, std::int32_t, std::int32_t>, Waits::Cause> sums;
    for (const Waits::Cause& cause : waits_.causes()) {
      if (!contains(ranks, cause.rank)) continue;
      const auto [entry, added] = sums.try_emplace({cause.kind, cause.name, cause.site}, cause);
      if (added) continue;
      if (cause.direct_ns > entry->second.direct_ns) entry->second.example = cause.example;
      entry->second.count += cause.count;
      entry->second.direct_ns += cause.direct_ns;
      entry->second.indirect_ns += cause.indirect_ns;
    }
    std::vector<Waits::Cause> causes;
    causes.reserve(sums.size());
    for (const auto& [key, cause] : sums) causes.push_back(cause);
    keep_largest(causes, [](const Waits::Cause& cause) { return cause.total_ns(); });
    return causes;
  }

  [[nodiscard]] std::string call_at(const Waits::Cause& cause) const {
    const std::string line = line_text(site_of(profile_, cause.site));
    return brief(call_text(profile_, cause.name)) + (line.empty() ? "" : " at " + brief(line));
  }

  [[nodiscard]] std::string lateness(const Ranks& ranks, const Waits::Cause& chief) const {
    const std::string call = call_at(chief);
    const bool one = ranks.size() == 1;
    if (chief.kind == WaitKind::kLateSender) {
      return fmt::format("send{} late (receivers wait in {})", one ? "s" : "", call);
    }
    if (chief.kind == WaitKind::kLateReceiver) {
      return fmt::format("receive{} late (senders wait in {})", one ? "s" : "", call);
    }
    const std::int64_t rounds = waits_.chances(chief);
    // A trace of a few steps has few rounds of several calls, so they are all counted.
    if (one && report_.gpu && is_on_gpu(profile_, chief.name)) {
      const auto late = std::ranges::find(report_.gpu->late, ranks[0], &GpuUse::Late::rank);
      if (late != report_.gpu->late.end() && late->rounds > 1 && late->rounds <= kFewRounds) {
        return fmt::format("reaches {}{} last in {} of {} rounds", call,
                           late->rounds > rounds ? " and other collectives" : "", late->last,
                           late->rounds);
      }
    }
    return fmt::format(
        "reach{} {} {} in {}", one ? "es" : "", call, is_from_root(chief) ? "late" : "last",
        rounds == 1 ? "its only round"
                    : os::format_percent(std::min(ratio(chief.count, rounds), 1.0)) + " of rounds");
  }

  [[nodiscard]] std::string loss_to_others(const Finding& finding) const {
    const std::vector<std::int64_t> losses = finding.ranks.size() == 1
                                                 ? waits_.victims_of(finding.ranks[0])
                                                 : std::vector<std::int64_t>();
    Ranks victims = holding_most(losses);
    // The cost is of all that waited, so a list that leaves out only a few would mislead.
    const auto waiters = std::ssize(losses) - std::ranges::count(losses, 0);
    if (victims.size() > 1 && 2 * std::ssize(victims) > waiters &&
        waiters + 1 == static_cast<std::int64_t>(profile_.traced_ranks))
      victims.clear();
    if (finding.ranks.size() > 1 && finding.ranks.size() + 1 == workloads_.peers().size())
      std::ranges::set_difference(workloads_.peers(), finding.ranks, std::back_inserter(victims));
    const std::string of_run = os::format_percent(finding.share) + " of the run";
    if (victims.size() == 1) {
      return fmt::format("rank {} {} ({})", victims[0], os::format_duration(finding.cost_ns),
                         of_run);
    }
    const std::int64_t others =
        victims.empty() ? profile_.traced_ranks - finding.ranks.size() : victims.size();
    const bool all = others + finding.ranks.size() == profile_.traced_ranks;
    return fmt::format("{} {} in all ({} each, {})",
                       all ? "the other " + os::counted(others, "rank") : os::format_ranks(victims),
                       os::format_duration(finding.cost_ns),
                       os::format_duration(finding.cost_ns / std::max<std::int64_t>(others, 1)),
                       of_run);
  }

  [[nodiscard]] double hidden_share() const {
    return report_.gpu ? report_.gpu->hidden_share() : 0;
  }

  // A GPU that computes while one of its streams waits has lost nothing.
  [[nodiscard]] std::int64_t not_hidden(std::int64_t cost_ns) const {
    const double hidden = hidden_share() * ratio(waited_on_gpus_ns(measured_), caused_ns_);
    return std::llround(cost_ns * (1 - hidden));
  }

  [[nodiscard]] bool waits_matter(std::int64_t cost_ns, double least_share) const {
    return findings_.matters(not_hidden(cost_ns), traced_, least_share);
  }

  void qualify_gpu_waits(Finding& finding) const {
    if (hidden_share() >= kExplains) {
      finding.evidence.push_back(
          fmt::format("GPUs compute during {} of their communication, so less than this is lost.",
                      os::format_percent(hidden_share())));
    }
    if (report_.gpu && report_.gpu->rounds_matched_by_time > 0) {
      finding.evidence.push_back(
          fmt::format("In {} nothing numbers the kernels, so those that end together were taken as "
                      "one collective.",
                      os::counted(report_.gpu->rounds_matched_by_time, "round")));
    }
  }

  void add_late(const Ranks& ranks) {
    const std::int64_t cost_ns = caused_by(ranks);
    const std::vector<Waits::Cause> causes = causes_by_call(ranks);
    Loss& loss = findings_.add(to_string(causes[0].kind), cost_ns, traced_);
    loss.ranks = ranks;
    loss.name = call_text(profile_, causes[0].name);
    loss.example = causes[0].example;
    loss.text = fmt::format("{} {}, costing {}", os::capitalised(os::format_ranks(ranks)),
                            lateness(ranks, causes[0]), loss_to_others(loss));
    explain_slowness(measured_, workloads_, loss, std::llround(cost_ns / traced_.count));
    if (causes.size() > 1 && call_at(causes[1]) != call_at(causes[0]) &&
        causes[1].total_ns() > cost_ns / 10) {
      loss.evidence.push_back(fmt::format("{} of the cost is waiting in {}.",
                                          os::format_duration(causes[1].total_ns()),
                                          call_at(causes[1])));
    }
    if (is_on_gpu(profile_, causes[0].name)) qualify_gpu_waits(loss);
    std::int64_t indirect_ns = 0;
    for (const Waits::Cause& cause : causes) indirect_ns += cause.indirect_ns;
    if (indirect_ns > cost_ns / 10) {
      loss.evidence.push_back(
          fmt::format("{} of the cost is indirect: ranks it held up were late in turn.",
                      os::format_duration(indirect_ns)));
    }
    plan_fix(loss, causes[0]);
  }

  // A short trace may begin with one rank behind already.
  void mention_late_start(Finding& finding, std::int64_t wait_ns) const {
    const auto start_ns = [&](std::int32_t rank) {
      const std::vector<Interval>& windows = profile_.ranks[rank].windows;
      return std::max(windows.empty() ? 0 : windows.front().start_ns,
                      profile_.processes[profile_.ranks[rank].first_process].start_ns);
    };
    SpreadBuilder others;
    for (const std::int32_t rank : workloads_.peers()) others.add(rank, start_ns(rank));
    const std::int64_t behind_ns = start_ns(finding.ranks[0]) - others.over(0).min_ns;
    if (report_.cpu_efficiency || behind_ns < kExplains * wait_ns) return;
    finding.evidence.push_back(fmt::format(
        "Rank {}'s timeline starts {} after the first, so part of the cause may lie before it.",
        finding.ranks[0], os::format_duration(behind_ns)));
  }

  // The fix takes away the extra work that accounts for the waits, and leaves other differences.
  void plan_fix(Loss& loss, const Waits::Cause& chief) const {
    constexpr double kEnough = 0.9, kNotable = 0.02;
    std::int64_t longest_wait_ns = 0;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (!contains(loss.ranks, rank))
        longest_wait_ns = std::max(longest_wait_ns, report_.ranks[rank].waited_ns);
    }
    longest_wait_ns = std::min(longest_wait_ns, loss.cost_ns);
    loss.saving_ns = longest_wait_ns;
    mention_late_start(loss, longest_wait_ns);

    std::vector<Workloads::Slot> slots;
    std::map<Piece::Use, std::int64_t> taken_ns;  // A host and its GPU work side by side.
    for (const Workloads::Excess& excess : workloads_.excesses(loss.ranks)) {
      std::int64_t& sum_ns = taken_ns[excess.slot.use];
      if (sum_ns >= kEnough * longest_wait_ns || excess.extra_ns() < kNotable * sum_ns) continue;
      sum_ns += excess.extra_ns();
      loss.extra_ns = std::max(loss.extra_ns, sum_ns);
      slots.push_back(excess.slot);
    }
    if (loss.extra_ns < kExplains * loss.cost_ns / traced_.count) return;
    loss.extra_ns = std::min(loss.extra_ns, longest_wait_ns);
    const bool are_most = 2 * loss.ranks.size() > workloads_.peers().size();
    loss.fix = workloads_.level(loss.ranks, slots,
                                are_most ? Workloads::Target::kMean : Workloads::Target::kPeers);
    if (are_most) {
      loss.extra_ns = 0;
      loss.evidence.emplace_back(
          "They are most of the ranks, so the fix is to share out that work.");
    }
    loss.levels_to_peers = !are_most;
    loss.share_of_ranks = ratio(std::ssize(loss.ranks), std::ssize(workloads_.peers()));
    loss.watch = workloads_.watch(loss.ranks, slots.front());
    if (loss.watch) return;
    loss.evidence.emplace_back(waits_.chances(chief) <= kTooFewRounds
                                   ? "That is too few rounds to say whether it recurs."
                                   : "No phase marks the steps, to say whether it is steady.");
  }

  void add_scattered(const Ranks& ranks, std::int64_t cost_ns) {
    const Waits::Cause chief = causes_by_call(ranks).front();
    std::int64_t collecting_ns = 0;
    for (const std::int32_t rank : ranks) collecting_ns += measured_.samples.collecting_ns(rank);
    // While one rank collects, all the others wait.
    const bool is_garbage = collecting_ns * (traced_.count - 1) >= 0.5 * cost_ns;
    Finding& finding =
        findings_.add(is_garbage ? "garbage-collection" : "scattered-waits", cost_ns, traced_);
    finding.name = call_text(profile_, chief.name);
    finding.example = chief.example;
    if (is_garbage) {
      finding.text = fmt::format(
          "Ranks collect Python's garbage at different times, and wait for each other for {} in "
          "all ({} of the run).",
          os::format_duration(cost_ns), os::format_percent(finding.share));
      finding.evidence = {
          fmt::format("Each collects for {}. Call `gc.freeze()` after setting up, or disable `gc` "
                      "and collect on all ranks in the same step.",
                      os::format_duration(collecting_ns / std::ssize(ranks)))};
      return;
    }
    finding.text = fmt::format(
        "Ranks take turns to be late, costing {} in all ({} of the run), most of all in {}.",
        os::format_duration(cost_ns), os::format_percent(finding.share), call_at(chief));
    finding.evidence = {
        "No one rank is the cause: look for work that varies from step to step, ranks that work "
        "one after another, or CPUs shared with something else."};
  }

  const Measurements& measured_;
  const Profile& profile_;
  const Waits& waits_;
  const Report& report_;
  const Workloads& workloads_;
  Findings& findings_;
  Budget traced_;
  std::int64_t caused_ns_ = 0;
  std::vector<bool> is_named_;  // by rank
  std::vector<Culprits> culprits_;
};

void add_placement(const Measurements& measured, Finding& finding) {
  const Profile& profile = measured.setting.profile;
  const std::int32_t node = profile.ranks[finding.ranks.front()].node;
  if (finding.ranks.size() > 1 && profile.nodes.size() > 1 && !profile.host(node).empty() &&
      std::all_of(finding.ranks.begin(), finding.ranks.end(),
                  [&](int rank) { return profile.ranks[rank].node == node; })) {
    finding.evidence.push_back(fmt::format("They all run on {}.", profile.host(node)));
  }
  for (const Note& note : measured.report.notes) {
    if (note.is_placement_warning() && contains(finding.ranks, note.rank)) {
      finding.evidence.push_back("Placement: " + note.text);
      return;
    }
  }
}

std::string sampled_place(const Samples::Excess& sampled) {
  std::string text = "in " + place_text(sampled.spot);
  if (!sampled.caller.empty())
    text += ", called from " + brief(os::without_parameters(sampled.caller));
  text += ", " + doing_text(sampled.spot);
  return sampled.inner.empty()
             ? text
             : text + ", mostly inside " + brief(os::without_parameters(sampled.inner));
}

// The mean time outside MPI of those ranks, and of the others.
std::pair<std::int64_t, std::int64_t> work_of(const Measurements& measured, const Ranks& ranks) {
  SpreadBuilder own;
  SpreadBuilder others;
  for (std::int32_t rank = 0; measured.setting.roles.has(rank); ++rank) {
    if (measured.setting.profile.ranks[rank].is_member && !measured.setting.roles[rank].serves)
      (contains(ranks, rank) ? own : others).add(rank, measured.report.ranks[rank].work_ns());
  }
  return {own.over(0).mean_ns, others.over(0).mean_ns};
}

}  // namespace

void find_late_ranks(const Measurements& measured, const Workloads& workloads, Findings& findings) {
  LateRanks(measured, workloads, findings).find();
}

void explain_slowness(const Measurements& measured, const Workloads& workloads, Loss& loss,
                      std::int64_t extra_ns) {
  const Report& report = measured.report;
  const bool one = loss.ranks.size() == 1;
  const auto compare = [&](const std::string& where, std::int64_t own, std::int64_t others) {
    if (own - others < kExplains * extra_ns || own <= others) return false;
    loss.evidence.push_back(fmt::format("{} {} {}; the other ranks {}.",
                                        one ? "It spends" : "They spend", os::format_duration(own),
                                        where, others > 0 ? os::format_duration(others) : "none"));
    return true;
  };
  const std::vector<Workloads::Excess> excesses = workloads.excesses(loss.ranks);
  const auto in_phase = std::ranges::find_if(
      excesses, [](const Workloads::Excess& it) { return it.slot.phase >= 0; });
  const Workloads::Excess most = in_phase != excesses.end() ? *in_phase : Workloads::Excess();
  const std::string path = measured.setting.phases.path(most.slot.phase);
  const auto [own_ns, others_ns] = work_of(measured, loss.ranks);
  if (compare(
          (most.slot.use == Piece::Use::kGpuWork ? "on the GPU in " : "working in ") + brief(path),
          most.own_ns, most.others_ns)) {
    loss.phase = path;
  } else if (!compare("outside " + report.library, own_ns, others_ns) && report.cpu_efficiency &&
             !report.gpu) {
    loss.evidence.push_back(fmt::format(
        "More work is not the reason ({} outside {}; the other ranks {}): look at the order of "
        "work and calls, or at a slow link or node.",
        os::format_duration(own_ns), report.library, os::format_duration(others_ns)));
  }
  // A rank that waits for its loader is held up by what the workers do.
  const bool is_loading =
      !loss.phase.empty() &&
      training_part(measured.setting.profile, most.slot.phase) == TrainingPhase("data");
  if (!is_loading || !explain_loader(measured, loss)) {
    const Samples::Excess sampled = measured.samples.largest_excess(loss.ranks);
    if (compare(sampled_place(sampled), sampled.own_ns, sampled.others_ns))
      loss.set_spot(sampled.spot);
  }
  for (const NameTime& name : report.names) {
    if (!one || name.category != Category("kernel") || name.total.max_rank != loss.ranks[0])
      continue;
    const auto ranks = std::max<std::int64_t>(report.ranks_with_data(), 2);
    const std::int64_t others = (name.total.mean_ns * ranks - name.total.max_ns) / (ranks - 1);
    if (compare("in kernel " + brief(os::without_parameters(name.text)), name.total.max_ns, others))
      break;
  }
  add_placement(measured, loss);
  if (!loss.phase.empty()) {
    loss.text += ", in phase " + brief(loss.phase);
  }
  if (!loss.function.empty() && (loss.phase.empty() || !loss.file.empty()))
    loss.text += ", in function " + place_text(loss.spot());
  loss.text += '.';
}

}  // namespace rankscope::analysis
