#include "runtime/analysis/findings.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <numeric>

#include "runtime/os/format.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kLongStartupNs = 2'000'000'000;
constexpr double kOfWallTime = 0.01;
constexpr std::size_t kMaxFindings = 6;
constexpr std::int64_t kFewRounds = 20;
// A phase, function or kernel is named when it holds this much of a rank's extra time.
constexpr double kExplains = 0.3;

using Ranks = std::vector<std::int32_t>;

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

bool contains(const Ranks& ascending, std::int32_t rank) {
  return std::binary_search(ascending.begin(), ascending.end(), rank);
}

class Finder {
 public:
  explicit Finder(const Measurements& measured)
      : measured_(measured),
        profile_(measured.profile),
        host_(measured.host),
        waits_(measured.waits),
        samples_(measured.samples),
        report_(measured.report),
        traced_{static_cast<double>(profile_.traced_ranks), host_.recorded_span_ns()},
        findings_{report_.recorded_ns} {
    for (const RankSummary& rank : report_.ranks) waited_ns_ += rank.waited_ns;
  }

  std::vector<Finding> find() {
    find_late_ranks();
    // The time that a hung run spends in its last calls says nothing about its speed.
    if (report_.cpu_efficiency && !report_.ending) find_imbalance(*report_.cpu_efficiency);
    if (report_.cpu_efficiency) find_communication(*report_.cpu_efficiency);
    if (report_.gpu) find_gpu_losses(measured_, findings_);
    find_fixed_costs();
    keep_largest(
        findings_.list, [](const Finding& f) { return std::llround(f.share * 1e9); }, kMaxFindings);
    mention_shared_cpus();
    return std::move(findings_.list);
  }

 private:
  // The mean time outside MPI of those ranks, and of the others.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> work_of(const Ranks& ranks) const {
    SpreadBuilder own;
    SpreadBuilder others;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      (contains(ranks, rank) ? own : others).add(rank, report_.ranks[rank].work_ns());
    }
    return {own.over(0).mean_ns, others.over(0).mean_ns};
  }

  // Says where the finding's ranks spend the time that the others do not, and ends its sentence.
  void explain_slowness(Finding& finding, std::int64_t extra_ns) const {
    const bool one = finding.ranks.size() == 1;
    const auto compare = [&](const std::string& where, std::int64_t own, std::int64_t others) {
      if (own - others < kExplains * extra_ns || own <= others) return false;
      finding.evidence.push_back(fmt::format(
          "{} {} {}; the other ranks {}.", one ? "It spends" : "They spend",
          os::format_duration(own), where, others > 0 ? os::format_duration(others) : "none"));
      return true;
    };
    const auto [own_ns, others_ns] = work_of(finding.ranks);
    const HostTime::Excess phase = host_.largest_excess(finding.ranks);
    const std::string path = profile_.phase_path(phase.phase);
    if (compare("working in " + brief(path), phase.own_ns, phase.others_ns)) {
      finding.phase = path;
    } else if (!compare("outside MPI", own_ns, others_ns) && report_.cpu_efficiency &&
               !report_.gpu) {
      finding.evidence.push_back(fmt::format(
          "More work is not the reason ({} outside MPI; the other ranks {}): look at the order of "
          "work and calls, or at a slow link or node.",
          os::format_duration(own_ns), os::format_duration(others_ns)));
    }
    const Samples::Excess sampled = samples_.largest_excess(finding.ranks);
    const std::string caller =
        sampled.caller.empty() ? ""
                               : ", called from " + brief(os::without_parameters(sampled.caller));
    if (compare("in " + brief(os::without_parameters(sampled.function)) + caller, sampled.own_ns,
                sampled.others_ns)) {
      finding.function = sampled.function;
    }
    for (const NameTime& name : report_.names) {
      if (!one || name.category != Category("kernel") || name.total.max_rank != finding.ranks[0])
        continue;
      const auto ranks = std::max<std::int64_t>(report_.ranks_with_data(), 2);
      const std::int64_t others = (name.total.mean_ns * ranks - name.total.max_ns) / (ranks - 1);
      if (compare("in kernel " + brief(os::without_parameters(name.text)), name.total.max_ns,
                  others))
        break;
    }
    add_placement(finding);
    if (!finding.phase.empty()) {
      finding.text += ", in phase " + brief(finding.phase);
    } else if (!finding.function.empty()) {
      finding.text += ", in function " + brief(os::without_parameters(finding.function));
    }
    finding.text += '.';
  }

  void add_placement(Finding& finding) const {
    const std::int32_t node = profile_.ranks[finding.ranks.front()].node;
    if (finding.ranks.size() > 1 && profile_.nodes.size() > 1 && !profile_.host(node).empty() &&
        std::all_of(finding.ranks.begin(), finding.ranks.end(),
                    [&](int rank) { return profile_.ranks[rank].node == node; })) {
      finding.evidence.push_back(fmt::format("They all run on {}.", profile_.host(node)));
    }
    for (const Note& note : report_.notes) {
      if (note.is_placement_warning() && contains(finding.ranks, note.rank)) {
        finding.evidence.push_back("Placement: " + note.text);
        return;
      }
    }
  }

  // What those ranks caused, summed by kind and call, largest first.
  [[nodiscard]] std::vector<Waits::Cause> causes_by_call(const Ranks& ranks) const {
    std::map<std::uint64_t, Waits::Cause> sums;
    for (const Waits::Cause& cause : waits_.causes()) {
      if (!contains(ranks, cause.rank)) continue;
      const auto [entry, added] =
          sums.try_emplace(pair_key(static_cast<int>(cause.kind), cause.name), cause);
      if (added) continue;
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

  [[nodiscard]] std::string lateness(const Ranks& ranks, const Waits::Cause& chief) const {
    const std::string call = brief(call_text(profile_, chief.name));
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
        "reach{} {} last in {}", one ? "es" : "", call,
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

  // The share of communication kernels' time in which their GPUs compute all the same.
  [[nodiscard]] double hidden_share() const {
    if (!report_.gpu) return 0;
    const auto kernels =
        std::ranges::find(report_.gpu->overlap, "NCCL kernels", &GpuUse::Overlap::what);
    return kernels == report_.gpu->overlap.end() ? 0
                                                 : ratio(kernels->overlapped_ns, kernels->total_ns);
  }

  // A GPU that computes while one of its streams waits has lost nothing.
  [[nodiscard]] bool waits_matter(std::int64_t cost_ns, double least_share) const {
    const double hidden = hidden_share() * ratio(waited_on_gpus_ns(measured_), waited_ns_);
    return findings_.matters(std::llround(cost_ns * (1 - hidden)), traced_, least_share);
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

  void add_late(const Ranks& ranks, std::int64_t cost_ns) {
    const std::vector<Waits::Cause> causes = causes_by_call(ranks);
    Finding& finding = findings_.add(to_string(causes[0].kind), cost_ns, traced_);
    finding.ranks = ranks;
    finding.name = call_text(profile_, causes[0].name);
    finding.text = fmt::format("{} {}, costing {}", os::capitalised(os::format_ranks(ranks)),
                               lateness(ranks, causes[0]), loss_to_others(finding));
    explain_slowness(finding, std::llround(cost_ns / traced_.count));
    if (causes.size() > 1 && causes[1].total_ns() > cost_ns / 10) {
      finding.evidence.push_back(fmt::format("{} of the cost is waiting in {}.",
                                             os::format_duration(causes[1].total_ns()),
                                             brief(call_text(profile_, causes[1].name))));
    }
    if (is_on_gpu(profile_, causes[0].name)) qualify_gpu_waits(finding);
    std::int64_t indirect_ns = 0;
    for (const Waits::Cause& cause : causes) indirect_ns += cause.indirect_ns;
    if (indirect_ns > cost_ns / 10) {
      finding.evidence.push_back(
          fmt::format("{} of the cost is indirect: ranks it held up were late in turn.",
                      os::format_duration(indirect_ns)));
    }
  }

  void find_late_ranks() {
    if (waited_ns_ == 0) return;
    // A rank stands out if it causes 1.6 times its share of all waiting, or 70% of it.
    const double stands_out_ns = std::min(0.7, 1.6 / traced_.count) * waited_ns_;
    Ranks group;
    Ranks rest;
    std::int64_t group_ns = 0;
    std::int64_t rest_ns = 0;
    const std::vector<std::size_t> order = largest_by(
        report_.ranks, [](const RankSummary& r) { return r.caused_ns; }, report_.ranks.size());
    for (const std::size_t index : order) {
      const auto rank = static_cast<std::int32_t>(index);
      const std::int64_t caused_ns = report_.ranks[rank].caused_ns;
      if (caused_ns < stands_out_ns) {
        rest.push_back(rank);
        rest_ns += caused_ns;
      } else if (findings_.list.size() < kMaxPerKind && caused_ns > waited_ns_ / 4 &&
                 waits_matter(caused_ns, kWithOneCause)) {
        add_late({rank}, caused_ns);
      } else {
        group.push_back(rank);
        group_ns += caused_ns;
      }
    }
    // Among thousands of ranks some stand out by chance. A real group also has more work.
    std::sort(group.begin(), group.end());
    const auto [own_ns, others_ns] = work_of(group);
    if (waits_matter(group_ns, kWithOneCause) &&
        own_ns - others_ns >= kExplains * group_ns / traced_.count) {
      add_late(group, group_ns);
    } else {
      rest.insert(rest.end(), group.begin(), group.end());
      rest_ns += group_ns;
    }
    std::sort(rest.begin(), rest.end());
    if (waits_matter(rest_ns, kDiffuse)) add_scattered(rest, rest_ns);
  }

  void add_scattered(const Ranks& ranks, std::int64_t cost_ns) {
    const Waits::Cause chief = causes_by_call(ranks).front();
    Finding& finding = findings_.add("scattered-waits", cost_ns, traced_);
    finding.name = call_text(profile_, chief.name);
    finding.text = fmt::format(
        "Ranks take turns to be late, costing {} in all ({} of the run), most of all in {}.",
        os::format_duration(cost_ns), os::format_percent(finding.share), brief(finding.name));
    finding.evidence = {
        "No one rank is the cause: look for work that varies from step to step, ranks that work "
        "one after another, or CPUs shared with something else."};
  }

  void find_imbalance(const Efficiency& cpu) {
    const Budget budget{1.0 * std::ssize(report_.ranks), cpu.time_ns};
    const std::int64_t most_ns = std::llround(cpu.communication * cpu.time_ns);
    const std::int64_t extra_ns = std::llround(most_ns * (1 - cpu.load_balance));
    const std::int64_t cost_ns = extra_ns * std::ssize(report_.ranks);
    if (!findings_.matters(cost_ns, budget, kDiffuse) ||
        traced_.share(waited_ns_) > budget.share(cost_ns) / 2) {
      return;
    }
    Finding& finding = findings_.add("imbalance", cost_ns, budget);
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (report_.ranks[rank].work_ns() > most_ns - extra_ns / 3) finding.ranks.push_back(rank);
    }
    if (finding.ranks.empty()) return findings_.list.pop_back();
    const auto [own_ns, others_ns] = work_of(finding.ranks);
    finding.text = fmt::format(
        "{} work{} for {} and the others for {}, which leaves them idle for {} in all ({} of the "
        "run)",
        os::capitalised(os::format_ranks(finding.ranks)), finding.ranks.size() == 1 ? "s" : "",
        os::format_duration(own_ns), os::format_duration(others_ns), os::format_duration(cost_ns),
        os::format_percent(finding.share));
    explain_slowness(finding, extra_ns);
  }

  void find_communication(const Efficiency& cpu) {
    std::vector<std::int64_t> transfer_ns(profile_.names.size());
    for (std::int32_t name = 0; name < std::ssize(transfer_ns); ++name) {
      transfer_ns[name] =
          std::max<std::int64_t>(host_.recorded_in(name) - waits_.waited_in(name), 0);
    }
    const std::vector<std::size_t> order = largest(transfer_ns, 1);
    const bool waits_are_seen =
        profile_.traced_ranks == report_.ranks.size() && (!order.empty() || waited_ns_ > 0);
    const bool from_totals = !waits_are_seen && !report_.ending;
    if (order.empty() && !from_totals) return;
    // The cost is at most the busiest rank's time in MPI, so that waits which the timeline does not
    // show are not taken for transfer.
    const Budget budget =
        from_totals ? Budget{1.0 * std::ssize(report_.ranks), cpu.time_ns} : traced_;
    std::int64_t cost_ns = std::llround((1 - cpu.communication) * budget.count * budget.time_ns);
    if (!from_totals) {
      cost_ns = std::min(cost_ns, std::accumulate(transfer_ns.begin(), transfer_ns.end(), 0L));
    }
    const auto call = std::find_if(report_.names.begin(), report_.names.end(), [&](const auto& n) {
      return n.activity == Activity::kMpi && n.mpi.role != "init" && n.mpi.role != "finalize" &&
             (from_totals || n.text == profile_.names[order[0]].text);
    });
    if (!findings_.matters(cost_ns, budget, kInherent) || call == report_.names.end()) return;
    Finding& finding = findings_.add("communication", cost_ns, budget);
    finding.name = call->text;
    finding.text = fmt::format("MPI takes {} in all ({} of the run){}, most of all in {}.",
                               os::format_duration(cost_ns), os::format_percent(finding.share),
                               waits_are_seen ? " beyond waiting for late ranks"
                                              : ", including waits that the timeline does not show",
                               brief(call->text));
    finding.evidence = {fmt::format(
        "{} has {} of {}{} on average.", brief(call->text), os::counted(call->calls, "call"),
        os::format_duration(call->total.mean_ns *
                            static_cast<std::int64_t>(report_.ranks_with_data()) / call->calls),
        call->bytes > 0 ? " and " + os::format_bytes(call->bytes / call->calls) : "")};
  }

  // Ranks that queue for a CPU look late or slow through no fault of the program.
  void mention_shared_cpus() {
    if (findings_.list.empty()) return;
    Finding& first = findings_.list.front();
    SpreadBuilder queued;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (first.ranks.empty() || contains(first.ranks, rank)) {
        queued.add(rank, report_.ranks[rank].cpu_wait_ns);
      }
    }
    const Spread spread = queued.over(0);
    if (ratio(spread.max_ns, report_.run.wall_ns) < kInherent) return;
    first.evidence.push_back(
        fmt::format("CPUs are shared, which may be the cause: rank {} queued for one for {}.",
                    spread.max_rank, os::format_duration(spread.max_ns)));
  }

  void find_fixed_costs() {
    const std::int64_t ranks = std::ssize(report_.ranks);
    const Budget budget{1.0 * ranks, report_.run.wall_ns};
    if (!report_.ending && host_.startup_ns() >= kLongStartupNs &&
        findings_.matters(host_.startup_ns() * ranks, budget, kInherent)) {
      Finding& finding = findings_.add("startup", host_.startup_ns() * ranks, budget);
      finding.text =
          fmt::format("MPI_Init and MPI_Finalize take {} per rank ({} of the run).",
                      os::format_duration(host_.startup_ns()), os::format_percent(finding.share));
    }
    std::int64_t overhead_ns = 0;
    for (const NameTime& name : report_.names) {
      if (name.category == Category("overhead")) overhead_ns += name.total.mean_ns;
    }
    if (!findings_.matters(overhead_ns * ranks, budget, kWithOneCause)) return;
    Finding& finding = findings_.add("overhead", overhead_ns * ranks, budget);
    finding.text = fmt::format("Profiling itself held each rank up for {} ({} of the run).",
                               os::format_duration(overhead_ns), os::format_percent(finding.share));
    finding.evidence = {"The options `trace`, `ranks` and `duration` make it record less."};
  }

  const Measurements& measured_;
  const Profile& profile_;
  const HostTime& host_;
  const Waits& waits_;
  const Samples& samples_;
  const Report& report_;
  Budget traced_;
  std::int64_t waited_ns_ = 0;
  Findings findings_;
};

}  // namespace

bool Findings::matters(std::int64_t cost_ns, Budget budget, double least_share) const {
  return budget.share(cost_ns) >= least_share &&
         cost_ns >= kOfWallTime * budget.count * recorded_ns;
}

Finding& Findings::add(std::string kind, std::int64_t cost_ns, Budget budget) {
  return list.emplace_back(
      Finding{.kind = std::move(kind), .cost_ns = cost_ns, .share = budget.share(cost_ns)});
}

std::vector<Finding> find_losses(const Measurements& measured) { return Finder(measured).find(); }

}  // namespace rankscope::analysis
