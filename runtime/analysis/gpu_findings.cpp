#include <fmt/core.h>

#include "runtime/analysis/findings.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {
namespace {

std::string host_activity(const GpuUse::Idle& idle) {
  if (idle.host == "other") return "in its own code";
  return (idle.host == "phase" ? "in its own code, in phase " : "in ") + brief(idle.name);
}

void find_gpu_idle(const GpuUse& gpu, Budget budget, Findings& findings) {
  const bool one_gpu = gpu.devices.size() == 1;
  // Idle time inside MPI is a symptom where a late rank has been named already.
  const bool mpi_explained = std::any_of(findings.list.begin(), findings.list.end(),
                                         [](const Finding& f) { return !f.ranks.empty(); });
  std::size_t raised = 0;
  std::int64_t between_ns = 0;
  const GpuUse::Idle* chief = nullptr;
  for (const GpuUse::Idle& idle : gpu.idle) {
    if (idle.host == "before" || idle.host == "after") continue;
    if (idle.host == "mpi" && mpi_explained) continue;
    between_ns += idle.idle_ns;
    if (chief == nullptr) chief = &idle;
    if (raised == kMaxPerKind || idle.devices.empty() ||
        !findings.matters(idle.idle_ns, budget, kWithOneCause)) {
      continue;
    }
    ++raised;
    Finding& finding = findings.add("gpu-idle", idle.idle_ns, budget);
    for (const std::size_t device : idle.devices) {
      const auto& ranks = gpu.devices[device].ranks;
      finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    }
    std::sort(finding.ranks.begin(), finding.ranks.end());
    finding.ranks.erase(std::unique(finding.ranks.begin(), finding.ranks.end()),
                        finding.ranks.end());
    (idle.host == "phase" ? finding.phase : finding.name) = idle.name;
    const bool single = idle.devices.size() == 1;
    finding.text =
        fmt::format("The GPU{} of {} {} idle for {}{} ({} of GPU time) while the host is {}.",
                    single ? "" : "s", os::format_ranks(finding.ranks), single ? "is" : "are",
                    os::format_duration(idle.idle_ns), single ? "" : " in all",
                    os::format_percent(finding.share), host_activity(idle));
  }
  if (raised > 0 || !findings.matters(between_ns, budget, kInherent)) return;
  Finding& finding = findings.add("gpu-idle", between_ns, budget);
  finding.text = fmt::format(
      "The GPU{} idle for {} ({} of GPU time) in many kinds of gap, most while the host is {}.",
      one_gpu ? " is" : "s are", os::format_duration(between_ns), os::format_percent(finding.share),
      host_activity(*chief));
}

void find_gpu_work(const Measurements& measured, Budget budget, Findings& findings) {
  const GpuUse& gpu = *measured.report.gpu;
  SpreadBuilder compute;
  std::int64_t exposed_ns = 0;
  for (std::int32_t index = 0; index < std::ssize(gpu.devices); ++index) {
    compute.add(index, gpu.devices[index].compute_ns);
    exposed_ns += gpu.devices[index].active_ns - gpu.devices[index].compute_ns;
  }
  for (std::int32_t name = 0; name < std::ssize(measured.profile.names); ++name) {
    if (measured.profile.names[name].activity == Activity::kNccl)
      exposed_ns -= measured.waits.waited_in(name);
  }
  const Spread spread = compute.over(0);
  const GpuUse::Device& busiest = gpu.devices[spread.max_rank];
  const std::int64_t uneven_ns = (spread.max_ns - spread.mean_ns) * std::ssize(gpu.devices);
  const bool named = std::any_of(findings.list.begin(), findings.list.end(), [&](const Finding& f) {
    return f.kind == "gpu-idle"
               ? f.cost_ns >= uneven_ns / 2 && !f.phase.empty()
               : std::binary_search(f.ranks.begin(), f.ranks.end(), busiest.ranks.front());
  });
  if (!named && findings.matters(uneven_ns, budget, kDiffuse)) {
    Finding& finding = findings.add("gpu-imbalance", uneven_ns, budget);
    finding.ranks = busiest.ranks;
    finding.text = fmt::format(
        "The GPU of {} computes for {} against a mean of {}, which leaves {} unused in all ({} "
        "of GPU time).",
        os::format_ranks(busiest.ranks), os::format_duration(spread.max_ns),
        os::format_duration(spread.mean_ns), os::format_duration(uneven_ns),
        os::format_percent(finding.share));
  }
  if (!findings.matters(exposed_ns, budget, kInherent)) return;
  Finding& finding = findings.add("gpu-transfer", exposed_ns, budget);
  finding.text =
      fmt::format("GPUs move data with no computing beside it for {} in all ({} of GPU time).",
                  os::format_duration(exposed_ns), os::format_percent(finding.share));
  for (const GpuUse::Overlap& overlap : gpu.overlap) {
    if (overlap.what == "MPI") continue;
    finding.evidence.push_back(
        fmt::format("{} take {}, of which {} overlaps computing.", os::capitalised(overlap.what),
                    os::format_duration(overlap.total_ns),
                    os::format_percent(ratio(overlap.overlapped_ns, overlap.total_ns))));
  }
}

}  // namespace

void find_gpu_losses(const Measurements& measured, Findings& findings) {
  const Report& report = measured.report;
  const Budget budget{1.0 * std::ssize(report.gpu->devices), report.gpu_efficiency->time_ns};
  find_gpu_idle(*report.gpu, budget, findings);
  find_gpu_work(measured, budget, findings);
}

}  // namespace rankscope::analysis
