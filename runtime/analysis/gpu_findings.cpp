#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "runtime/analysis/findings.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {
namespace {

std::string host_activity(const GpuUse::Idle& idle) {
  if (idle.host == "other") return "in its own code";
  return (idle.host == "phase" ? "in its own code, in phase " : "in ") + brief(idle.name);
}

// The function in which the host's own code was while the GPU was idle. Samples do not say whether
// it was idle, so the function must have more time than the rest of the phase could hide.
Spot idle_spot(const Measurements& measured, const GpuUse::Idle& idle) {
  constexpr double kMuchOfIt = 0.4;
  const Samples& samples = measured.samples;
  const auto [idle_ns, span] = idle.first;
  const std::int32_t rank = measured.report.gpu->devices[idle.devices[0]].ranks[0];
  std::int64_t phase_ns = 0;
  const Samples::Excess found = samples.locate({rank}, span, [&](const SampleRow& sample) {
    const bool is_in_phase = measured.setting.phases.fold(sample.phase) == idle.phase;
    if (is_in_phase) phase_ns += samples.main_ns(sample);
    return is_in_phase && samples.is_main(sample);
  });
  const std::int64_t surely_idle_ns = found.own_ns - std::max(phase_ns - idle_ns, 0L);
  return surely_idle_ns >= kMuchOfIt * idle_ns ? found.spot : Spot{};
}

// Why a GPU has nothing to run while its host is in that call, where the call's name misleads.
std::string idle_reason(const Report& report, std::string_view call) {
  if (call.ends_with("Synchronize") || call == "Launch queue full") {
    return "The host was waiting for it, so its work was queued. Another process may share the "
           "GPU, or the time goes between very short kernels.";
  }
  if (call.find("LaunchKernel") == std::string_view::npos) return "";
  double kernels = 0;
  double kernels_ns = 0;
  double launch_ns = 0;
  const auto ranks = static_cast<double>(report.ranks_with_data());
  for (const NameTime& name : report.names) {
    if (name.text == call) launch_ns = ratio(name.total.mean_ns * ranks, name.calls);
    if (name.activity != Activity::kKernel) continue;
    kernels += name.calls;
    kernels_ns += name.total.mean_ns * ranks;
  }
  if (kernels_ns >= launch_ns * kernels) return "";
  return fmt::format(
      "A kernel runs for {} on average, and launching it takes {}, tracing included. Fewer and "
      "longer kernels, or a CUDA graph, would keep the GPU busier.",
      os::format_duration(std::llround(kernels_ns / kernels)),
      os::format_duration(std::llround(launch_ns)));
}

void find_gpu_idle(const Measurements& measured, Budget budget, Findings& findings) {
  const GpuUse& gpu = *measured.report.gpu;
  constexpr double kNearlyAll = 0.9;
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
    Loss& finding = findings.add("gpu-idle", idle.idle_ns, budget);
    for (const std::size_t device : idle.devices) {
      const auto& ranks = gpu.devices[device].ranks;
      finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    }
    make_set(finding.ranks);
    (idle.host == "phase" ? finding.phase : finding.name) = idle.name;
    if (idle.host == "phase") {
      finding.fix = {[ranks = finding.ranks, phase = idle.phase](const Piece& piece) {
        const bool is_it = piece.use == Piece::Use::kHostWork && piece.phase == phase;
        return is_it && std::ranges::binary_search(ranks, piece.rank) ? 0 : 1;
      }};
    }
    const bool single = idle.devices.size() == 1;
    finding.text =
        fmt::format("The GPU{} of {} {} idle for {}{} ({} of GPU time) while the host is {}.",
                    single ? "" : "s", os::format_ranks(finding.ranks), single ? "is" : "are",
                    os::format_duration(idle.idle_ns), single ? "" : " in all",
                    os::format_percent(finding.share), host_activity(idle));
    if (idle.host == "cuda") {
      if (std::string reason = idle_reason(measured.report, idle.name); !reason.empty())
        finding.evidence.push_back(std::move(reason));
    } else if (const Spot spot = idle.host == "mpi" ? Spot{} : idle_spot(measured, idle);
               !spot.function.empty()) {
      finding.set_spot(spot);
      finding.evidence.push_back(
          fmt::format("Much of that is in {}, {}.", place_text(spot), doing_text(spot)));
    }
    if (measured.report.training && !measured.setting.profile.is_excerpt() &&
        ratio(idle.before_steps_ns, idle.idle_ns) >= kNearlyAll) {
      finding.evidence.emplace_back("It is start-up, so a run of more steps would lose no more.");
    }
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
  exposed_ns -= waited_on_gpus_ns(measured);
  const Spread spread = compute.over(0);
  const GpuUse::Device& busiest = gpu.devices[spread.max_rank];
  const std::int64_t uneven_ns = (spread.max_ns - spread.mean_ns) * std::ssize(gpu.devices);
  const bool named = std::any_of(findings.list.begin(), findings.list.end(), [&](const Finding& f) {
    return f.kind == "gpu-idle"
               ? f.cost_ns >= uneven_ns / 2 && !f.phase.empty()
               : std::binary_search(f.ranks.begin(), f.ranks.end(), busiest.ranks.front());
  });
  const bool is_comparable = std::ranges::all_of(gpu.devices, [&](const GpuUse::Device& device) {
    return ratio(std::abs(device.unknown_ns - busiest.unknown_ns),
                 budget.time_ns - busiest.unknown_ns) < kWithOneCause;
  });
  if (!named && is_comparable && findings.matters(uneven_ns, budget, kDiffuse)) {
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
  Loss& finding = findings.add("gpu-transfer", exposed_ns, budget);
  finding.fix = {[&profile = measured.setting.profile](const Piece& piece) {
    const Activity kind = profile.names[piece.name].activity;
    const bool is_on_stream = piece.use != Piece::Use::kHostWork;
    return is_on_stream && (kind == Activity::kNccl || kind == Activity::kCopy) ? 0 : 1;
  }};
  finding.text =
      fmt::format("GPUs move data with no computing beside it for {} in all ({} of GPU time).",
                  os::format_duration(exposed_ns), os::format_percent(finding.share));
  if (!measured.report.ranks_without_data.empty())
    finding.evidence.emplace_back("This includes any waiting for the ranks that have no data.");
  for (const GpuUse::Overlap& overlap : gpu.overlap) {
    if (overlap.what == "MPI") continue;
    finding.evidence.push_back(
        fmt::format("{} take {}, of which {} overlaps computing.", os::capitalised(overlap.what),
                    os::format_duration(overlap.total_ns),
                    os::format_percent(ratio(overlap.overlapped_ns, overlap.total_ns))));
  }
}

// What NVML says of a GPU that could make it slow.
std::vector<std::string> ailments(const Report& report, std::int32_t gpu) {
  constexpr double kLowerClock = 0.95, kHotterDegrees = 15;
  std::vector<std::string> reasons;
  for (const MetricSummary& metric : report.metrics) {
    const auto own = metric.by_gpu.find(gpu);
    if (own == metric.by_gpu.end()) continue;
    const double value = own->second;
    const double others = ratio(metric.mean * metric.series - value, metric.series - 1);
    if (metric.name == "gpu.throttled" && value >= others + 100 * kDiffuse) {
      reasons.push_back(fmt::format("It was throttled ({}) in {} of samples; the others in {}.",
                                    metric.domain, os::format_percent(value / 100),
                                    os::format_percent(others / 100)));
    } else if (metric.name == "gpu.sm_clock" && value < kLowerClock * others) {
      reasons.push_back(
          fmt::format("Its clock averaged {:.0f} MHz; the others' {:.0f} MHz.", value, others));
    } else if (metric.name == "gpu.temperature" && metric.series > 1 &&
               value > others + kHotterDegrees) {
      reasons.push_back(fmt::format("It ran at {:.0f} C; the others at {:.0f} C.", value, others));
    } else if (metric.name == "gpu.xid") {
      reasons.emplace_back("Its driver reported an Xid error: see the notes.");
    } else if (metric.name == "gpu.ecc_errors" && value > 0) {
      reasons.push_back(fmt::format("Its memory had {}.",
                                    os::counted(std::llround(value), metric.domain + " error")));
    }
  }
  return reasons;
}

void find_slow_gpus(const Measurements& measured, Budget budget, Findings& findings) {
  constexpr std::int64_t kFewestKernels = 3;
  std::vector<GpuUse::Device> devices = measured.report.gpu->devices;
  const auto extra_ns = [](const GpuUse::Device& it) {
    return it.shared_kernels_ns - it.peers_kernels_ns;
  };
  keep_largest(devices, extra_ns, kMaxPerKind);
  for (const GpuUse::Device& device : devices) {
    std::vector<std::string> reasons = ailments(measured.report, device.gpu);
    // One slow kernel may just have more to do. A slow GPU is slow at most of them.
    const bool is_broad = device.slower_kernels >= kFewestKernels &&
                          3 * device.slower_kernels >= 2 * device.shared_kernels;
    const double slowdown = ratio(extra_ns(device), device.peers_kernels_ns);
    const std::int64_t cost_ns = extra_ns(device) * std::llround(budget.count - 1);
    if ((!is_broad && reasons.empty()) || slowdown < kWithOneCause ||
        !findings.matters(extra_ns(device), {1, budget.time_ns}, kWithOneCause / 2)) {
      continue;
    }
    Loss& finding = findings.add("gpu-slow", cost_ns, budget);
    finding.fix = {[rank = device.ranks[0], factor = 1 - ratio(extra_ns(device), device.compute_ns),
                    &profile = measured.setting.profile](const Piece& piece) {
      const bool is_kernel = profile.names[piece.name].activity == Activity::kKernel;
      return is_kernel && piece.rank == rank ? std::max(factor, 0.0) : 1;
    }};
    finding.ranks = device.ranks;
    finding.text =
        fmt::format("GPU {}{} takes {} longer than its peers for the same kernels: {} against {}.",
                    device.label,
                    device.label.find("of rank") == std::string::npos
                        ? ", of " + os::format_ranks(device.ranks) + ","
                        : "",
                    os::format_percent(slowdown), os::format_duration(device.shared_kernels_ns),
                    os::format_duration(device.peers_kernels_ns));
    finding.evidence = std::move(reasons);
    if (finding.evidence.empty())
      finding.evidence = {
          "No metric gives a reason: look at its model, its clocks, and what else runs on it."};
    finding.evidence.push_back(fmt::format("It is slower at {} of the {} that they share.",
                                           device.slower_kernels,
                                           os::counted(device.shared_kernels, "kernel")));
  }
}

void find_slow_links(const GpuUse& gpu, Budget budget, Findings& findings) {
  constexpr std::size_t kFewestAlike = 3;
  constexpr std::int64_t kFewestTransfers = 3;
  using Row = GpuUse::Bandwidth;
  std::map<std::tuple<std::string, int, std::size_t, std::int64_t>, std::vector<const Row*>> alike;
  for (const Row& row : gpu.bandwidth) {
    if (!row.is_lower_bound && row.nodes > 0 && row.count >= kFewestTransfers)
      alike[{row.name, std::bit_width(1UL * row.bytes), row.ranks.size(), row.nodes}].push_back(
          &row);
  }
  std::size_t raised = 0;
  for (auto& [key, rows] : alike) {
    if (rows.size() < kFewestAlike) continue;
    std::ranges::sort(rows, {}, &Row::bus_bytes_per_s);
    const Row& slowest = *rows.front();
    const double usual = rows[rows.size() / 2]->bus_bytes_per_s;
    const double pace = ratio(slowest.bus_bytes_per_s, usual);
    const std::int64_t extra_ns = std::llround(slowest.time_ns * (1 - pace));
    if (pace > 0.5 || !findings.matters(extra_ns, {1, budget.time_ns}, kWithOneCause)) continue;
    Finding& finding = findings.add("slow-link", extra_ns * std::ssize(slowest.ranks), budget);
    finding.saving_ns = extra_ns;
    finding.ranks = slowest.ranks;
    std::ranges::sort(finding.ranks);
    finding.name = slowest.name;
    finding.text = fmt::format(
        "{} of {} among {} has a bus bandwidth of {:.3g} GB/s, against {:.3g} GB/s among other "
        "ranks.",
        brief(slowest.name), os::format_bytes(slowest.bytes), os::format_ranks(finding.ranks),
        slowest.bus_bytes_per_s / 1e9, usual / 1e9);
    finding.evidence = {
        "Waiting for late ranks is not part of this: look at the links between them."};
    if (++raised == kMaxPerKind) return;
  }
}

}  // namespace

std::int64_t waited_on_gpus_ns(const Measurements& measured) {
  std::int64_t waited_ns = 0;
  for (std::int32_t name = 0; measured.setting.profile.names.has(name); ++name) {
    if (is_on_gpu(measured.setting.profile, name))
      waited_ns += measured.replay.waits().waited_in(name);
  }
  return waited_ns;
}

void find_gpu_losses(const Measurements& measured, Findings& findings) {
  const Report& report = measured.report;
  const Budget budget{1.0 * std::ssize(report.gpu->devices), report.gpu_efficiency->time_ns};
  find_gpu_idle(measured, budget, findings);
  find_slow_gpus(measured, budget, findings);
  find_slow_links(*report.gpu, budget, findings);
  find_gpu_work(measured, budget, findings);
}

}  // namespace rankscope::analysis
