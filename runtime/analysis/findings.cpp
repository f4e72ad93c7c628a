#include "runtime/analysis/findings.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "runtime/analysis/files.hpp"
#include "runtime/analysis/threads.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kLongStartupNs = 2'000'000'000;

class Finder {
 public:
  explicit Finder(const Measurements& measured)
      : measured_(measured),
        profile_(measured.setting.profile),
        host_(measured.host),
        waits_(measured.replay.waits()),
        report_(measured.report),
        workloads_(measured.setting, measured.replay),
        traced_{static_cast<double>(profile_.traced_ranks), host_.recorded_span_ns()},
        findings_{report_.recorded_ns} {
    for (const RankSummary& rank : report_.ranks) waited_ns_ += rank.caused_ns;
    if (report_.training) findings_.steps_ns = report_.training->after_warm_up_ns();
  }

  std::vector<Loss> find() {
    find_late_ranks(measured_, workloads_, findings_);
    // The time that a hung run spends in its last calls says nothing about its speed.
    if (report_.cpu_efficiency && !report_.ending) find_imbalance(*report_.cpu_efficiency);
    if (report_.cpu_efficiency) find_communication(*report_.cpu_efficiency);
    if (report_.gpu) find_gpu_losses(measured_, findings_);
    // These go by totals, which add up a rank's worlds.
    if (!profile_.is_narrowed && !report_.ending) {
      find_thread_losses(measured_, findings_);
      find_io_losses(measured_, workloads_, findings_);
    }
    find_training_losses(measured_, findings_);
    find_fixed_costs();
    keep_largest(
        findings_.list, [](const Finding& f) { return std::llround(f.share * 1e9); }, kMaxFindings);
    mention_shared_cpus();
    return std::move(findings_.list);
  }

 private:
  [[nodiscard]] std::int64_t waited_in_finalize_ns() const {
    std::int64_t sum_ns = 0;
    for (std::int32_t name = 0; profile_.names.has(name); ++name) {
      if (profile_.names[name].mpi.role == "finalize") sum_ns += waits_.waited_in(name);
    }
    return sum_ns;
  }

  void find_imbalance(const Efficiency& cpu) {
    Ranks workers;
    SpreadBuilder work;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (!host_.is_judged(rank) || measured_.setting.roles[rank].serves) continue;
      workers.push_back(rank);
      work.add(rank, report_.ranks[rank].work_ns());
    }
    const Spread spread = work.over(0);
    const Budget budget{1.0 * std::ssize(workers), cpu.time_ns};
    const std::int64_t extra_ns = spread.max_ns - spread.mean_ns;
    const std::int64_t cost_ns = extra_ns * std::ssize(workers);
    // Waits in a window stand for those outside it, but MPI_Finalize comes only once.
    const bool waits_explain_it =
        waited_ns_ > cost_ns / 2 ||
        traced_.share(waited_ns_ - waited_in_finalize_ns()) > budget.share(cost_ns) / 2;
    if (!findings_.matters(cost_ns, budget, kDiffuse) || waits_explain_it) return;
    Loss& loss = findings_.add("imbalance", cost_ns, budget);
    SpreadBuilder own;
    SpreadBuilder others;
    for (const std::int32_t rank : workers) {
      const std::int64_t work_ns = report_.ranks[rank].work_ns();
      const bool is_busy = work_ns >= spread.max_ns - extra_ns / 3;
      if (is_busy) loss.ranks.push_back(rank);
      (is_busy ? own : others).add(rank, work_ns);
    }
    loss.text = fmt::format(
        "{} work{} for {} and the others for {}, which leaves them idle for {} in all ({} of the "
        "run)",
        os::capitalised(os::format_ranks(loss.ranks)), loss.ranks.size() == 1 ? "s" : "",
        os::format_duration(own.over(0).mean_ns), os::format_duration(others.over(0).mean_ns),
        os::format_duration(cost_ns), os::format_percent(loss.share));
    explain_slowness(measured_, workloads_, loss, extra_ns);
  }

  void find_communication(const Efficiency& cpu) {
    std::vector<std::int64_t> transfer_ns(profile_.names.size());
    for (std::int32_t name = 0; name < std::ssize(transfer_ns); ++name) {
      transfer_ns[name] =
          std::max<std::int64_t>(host_.recorded_in(name) - waits_.waited_in(name), 0);
    }
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      const Replay::Standing& standing = measured_.replay.standing(rank);
      if (standing.poll < 0) continue;
      const std::int64_t stuck_ns = profile_.ranks[rank].life.end_ns - standing.polling_since_ns;
      transfer_ns[standing.poll] -= std::clamp(stuck_ns, 0L, transfer_ns[standing.poll]);
    }
    const std::vector<std::size_t> order = largest(transfer_ns, 1);
    const bool waits_are_seen =
        profile_.traced_ranks == profile_.member_ranks && (!order.empty() || waited_ns_ > 0);
    const bool from_totals = !waits_are_seen && !report_.ending;
    if (order.empty() && !from_totals) return;
    // The cost is at most the busiest rank's time in MPI, so that waits which the timeline does not
    // show are not taken for transfer.
    const Budget budget =
        from_totals ? Budget{static_cast<double>(profile_.member_ranks), cpu.time_ns} : traced_;
    std::int64_t cost_ns = std::llround((1 - cpu.communication) * budget.count * budget.time_ns);
    if (!from_totals) {
      cost_ns = std::min(cost_ns, std::accumulate(transfer_ns.begin(), transfer_ns.end(), 0L));
    }
    const auto call = std::find_if(report_.names.begin(), report_.names.end(), [&](const auto& n) {
      return n.activity == Activity::kMpi && n.mpi.role != "init" && n.mpi.role != "finalize" &&
             (from_totals || n.text == profile_.names[order[0]].text);
    });
    if (!findings_.matters(cost_ns, budget, kInherent) || call == report_.names.end()) return;
    Loss& finding = findings_.add("communication", cost_ns, budget);
    if (waits_are_seen)
      finding.fix = {[](const Piece& piece) { return piece.use == Piece::Use::kTransfer ? 0 : 1; }};
    finding.name = call->text;
    finding.text = fmt::format(
        "{} takes {} in all ({} of the run){}, most of all in {}.",
        report_.training ? "Communication that no work hides" : os::capitalised(report_.library),
        os::format_duration(cost_ns), os::format_percent(finding.share),
        waits_are_seen ? " beyond waiting for late ranks"
                       : ", including waits that the timeline does not show",
        brief(call->text));
    finding.evidence = {fmt::format(
        "{} has {} of {}{} on average.", brief(call->text), os::counted(call->calls, "call"),
        os::format_duration(
            call->total.mean_ns *
            static_cast<std::int64_t>(profile_.member_ranks - report_.ranks_without_data.size()) /
            call->calls),
        call->bytes > 0 ? " and " + os::format_bytes(call->bytes / call->calls) : "")};
  }

  // Ranks that queue for a CPU look late or slow through no fault of the program.
  void mention_shared_cpus() {
    // Metrics add up a rank's worlds.
    if (findings_.list.empty() || profile_.world >= 0) return;
    Finding& first = findings_.list.front();
    SpreadBuilder queued;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (first.ranks.empty() || std::ranges::binary_search(first.ranks, rank)) {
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
    const auto ranks = static_cast<std::int64_t>(profile_.member_ranks);
    const Budget budget{1.0 * ranks, profile_.span.end_ns - profile_.span.start_ns};
    // Waiting in MPI_Finalize has been charged to the rank that came late.
    const std::int64_t startup_ns =
        host_.startup_ns() - std::llround(ratio(waited_in_finalize_ns(), profile_.traced_ranks));
    if (!report_.ending && startup_ns >= kLongStartupNs &&
        findings_.matters(startup_ns * ranks, budget, kInherent)) {
      Finding& finding = findings_.add("startup", startup_ns * ranks, budget);
      finding.text =
          fmt::format("MPI_Init and MPI_Finalize take {} per rank ({} of the run).",
                      os::format_duration(startup_ns), os::format_percent(finding.share));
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
  const Report& report_;
  Workloads workloads_;
  Budget traced_;
  std::int64_t waited_ns_ = 0;
  Findings findings_;
};

}  // namespace

bool Findings::matters(std::int64_t cost_ns, Budget budget, double least_share) const {
  return budget.share(cost_ns) >= least_share &&
         cost_ns >= kOfWallTime * budget.count * recorded_ns;
}

bool Findings::matters_to_steps(std::int64_t cost_ns, Budget budget, double least_share) const {
  if (steps_ns > 0) budget.time_ns = std::min(budget.time_ns, steps_ns);
  return matters(cost_ns, budget, least_share);
}

Loss& Findings::add(std::string kind, std::int64_t cost_ns, Budget budget) {
  return list.emplace_back(Loss{{.kind = std::move(kind),
                                 .cost_ns = cost_ns,
                                 .share = budget.share(cost_ns),
                                 .saving_ns = std::llround(ratio(cost_ns, budget.count)),
                                 .saving_is_bound = true}});
}

bool rests_on_events(const Loss& loss) {
  // It has a fix to replay unless it comes from the totals.
  if (loss.kind == "communication") return loss.fix || !loss.saving_is_bound;
  return (loss.is_late() && !loss.is_of_whole_run) || loss.kind.starts_with("gpu-") ||
         loss.kind == "scattered-waits" || loss.kind == "garbage-collection" ||
         loss.kind == "slow-link" || loss.kind == "data-starved";
}

std::vector<Loss> find_losses(const Measurements& measured) { return Finder(measured).find(); }

}  // namespace rankscope::analysis
