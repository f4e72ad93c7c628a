#include "runtime/analysis/gpu_time.hpp"

#include <fmt/format.h>

#include <cmath>

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxGapParts = 64;
constexpr double kNotableIdleShare = 0.1;

template <typename Value>
void add_once(std::vector<Value>& values, Value value) {
  const auto place = std::lower_bound(values.begin(), values.end(), value);
  if (place == values.end() || *place != value) values.insert(place, value);
}

std::string label_of(const Profile& profile, const Gpu& gpu, std::int32_t rank) {
  const std::string name = gpu.pci.empty() ? gpu.uuid : gpu.pci;
  if (name.empty()) return fmt::format("{} of rank {}", gpu.model, rank);
  return fmt::format("{} on {}", name, profile.host(gpu.node));
}

std::int32_t outside_nccl(const Profile& profile, std::int32_t phase) {
  while (phase >= 0 && profile.names[profile.phases[phase].name].activity == Activity::kNccl)
    phase = profile.phases[phase].parent;
  return phase;
}

Efficiency efficiency_of(const std::vector<GpuUse::Device>& devices, std::int64_t time_ns) {
  SpreadBuilder compute;
  std::int64_t most_active_ns = 0;
  for (const GpuUse::Device& device : devices) {
    // A GPU whose data stops early is taken to have gone on as before.
    const double scale = device.unknown_ns > 0 ? ratio(time_ns, time_ns - device.unknown_ns) : 1;
    compute.add(0, std::llround(scale * device.compute_ns));
    most_active_ns = std::max<std::int64_t>(most_active_ns, std::llround(scale * device.active_ns));
  }
  const Spread spread = compute.over(devices.size());
  return {ratio(spread.mean_ns, time_ns), ratio(spread.mean_ns, spread.max_ns),
          ratio(spread.max_ns, most_active_ns), ratio(most_active_ns, time_ns), time_ns};
}

}  // namespace

void GpuTime::Cover::add(const Event& event) {
  if (event.end_ns <= until_ns) return;
  total_ns += event.end_ns - std::max(event.start_ns, until_ns);
  until_ns = event.end_ns;
}

void GpuTime::Gaps::add(std::int64_t more_ns, Interval within, bool is_before_steps) {
  ns += more_ns;
  before_steps_ns += is_before_steps ? more_ns : 0;
  span = {std::min(span.start_ns, within.start_ns), std::max(span.end_ns, within.end_ns)};
}

GpuTime::GpuTime(const Profile& profile, const FoldedPhases& phases)
    : profile_(profile),
      phases_(phases),
      device_of_(profile.tracks.size()),
      ranks_(profile.ranks.size()) {
  // Streams whose GPU is unknown count as one GPU per rank.
  std::unordered_map<std::uint64_t, std::size_t> index;
  for (std::size_t row = 0; row < profile.tracks.size(); ++row) {
    const std::int32_t rank = profile.tracks[row].rank, gpu = profile.tracks[row].gpu;
    if (rank < 0) continue;
    if (!profile.tracks[row].is_stream) {
      ranks_[rank].threads.push_back(static_cast<std::int32_t>(row));
      continue;
    }
    const auto [entry, added] = index.try_emplace(pair_key(gpu, gpu < 0 ? rank : 0), index.size());
    if (added) {
      devices_.push_back(
          {gpu < 0 ? fmt::format("of rank {}", rank) : label_of(profile, profile.gpus[gpu], rank),
           {},
           gpu});
    }
    device_of_[row] = entry->second;
    if (const std::int64_t until_ns = profile.processes[profile.tracks[row].process].gpu_until_ns;
        until_ns >= 0) {
      std::int64_t& known_ns = devices_[entry->second].known_until_ns;
      known_ns = std::min(known_ns, until_ns);
    }
    add_once(devices_[entry->second].ranks, rank);
    add_once(ranks_[rank].devices, entry->second);
  }
  if (!has_devices()) return;
  threads_.resize(profile.tracks.size());
  for (const RankState& rank : ranks_) {
    for (const std::int32_t track : rank.threads) threads_[track].gaps.resize(rank.devices.size());
  }
}

void GpuTime::advance(std::int32_t track, std::int64_t time_ns) {
  Thread& thread = threads_[track];
  const std::int32_t rank = profile_.tracks[track].rank;
  while (true) {
    while (!thread.open.empty() && thread.open.back().end_ns <= thread.now_ns) {
      thread.open.pop_back();
    }
    if (thread.now_ns >= time_ns) return;
    const Open open = thread.open.empty() ? Open{time_ns, {Host::kOther, -1}} : thread.open.back();
    const std::int64_t until_ns = std::min(open.end_ns, time_ns);
    for (std::size_t slot = 0; slot < thread.gaps.size(); ++slot) {
      const std::int64_t idle_from_ns = devices_[ranks_[rank].devices[slot]].active.until_ns;
      if (until_ns <= idle_from_ns) continue;
      Gap& gap = thread.gaps[slot];
      if (gap.start_ns != idle_from_ns) gap.parts.clear();
      gap.start_ns = idle_from_ns;
      const Doing doing = gap.parts.size() < kMaxGapParts ? open.doing : Doing{Host::kOther, -1};
      auto part = std::find_if(gap.parts.begin(), gap.parts.end(), [&](const auto& known) {
        return known.first == open.doing || known.first == doing;
      });
      if (part == gap.parts.end()) part = gap.parts.insert(part, {doing, 0});
      part->second += profile_.recorded_ns(rank, {std::max(thread.now_ns, idle_from_ns), until_ns});
    }
    thread.now_ns = until_ns;
  }
}

void GpuTime::add_host_event(const Event& event) {
  const std::vector<std::size_t>& devices = ranks_[event.rank].devices;
  if (devices.empty()) return;
  Thread& thread = threads_[event.track];
  if (event.correlation > 0) {
    thread.last_launch_ns = event.start_ns;
    thread.last_correlation = event.correlation;
  }
  advance(event.track, event.start_ns);

  const Activity kind = profile_.names[event.name].activity;
  Doing doing{Host::kCuda, event.name};
  if (kind == Activity::kMpi) {
    doing.first = Host::kMpi;
    for (const std::size_t device : devices) {
      devices_[device].transfers[kMpiCalls].alone.add(event);
      devices_[device].transfers[kMpiCalls].with_compute.add(event);
    }
  } else if (kind == Activity::kRange) {
    if (profile_.names[event.name].training == TrainingPhase("step"))
      ranks_[event.rank].first_step_ns = std::min(ranks_[event.rank].first_step_ns, event.start_ns);
    doing = {Host::kPhase, phases_.fold(profile_.phase_opened_by(event))};
    if (doing.second < 0) return;
    thread.has_ranges = true;
  } else if (kind != Activity::kCuda && kind != Activity::kNccl) {
    return;
  }
  // What MPI does with CUDA or NVTX inside a call is still that call.
  const bool in_mpi = !thread.open.empty() && thread.open.back().doing.first == Host::kMpi;
  if (in_mpi && event.end_ns <= thread.open.back().end_ns) return;
  auto place = thread.open.end();
  while (place != thread.open.begin() && (place - 1)->end_ns < event.end_ns) --place;
  thread.open.insert(place, {event.end_ns, doing});
}

std::int32_t GpuTime::launcher_of(const Event& work) const {
  std::int32_t latest = -1;
  for (const std::int32_t track : ranks_[work.rank].threads) {
    const Thread& thread = threads_[track];
    if (work.correlation > 0 && thread.last_correlation == work.correlation) return track;
    if (latest < 0 || thread.last_launch_ns > threads_[latest].last_launch_ns) latest = track;
  }
  return latest;
}

void GpuTime::end_gap(std::size_t index, std::int32_t track, std::int64_t time_ns,
                      Host outside_phases, std::int32_t work_phase) {
  if (track < 0) return;
  Device& device = devices_[index];
  advance(track, time_ns);
  const std::vector<std::size_t>& devices = ranks_[profile_.tracks[track].rank].devices;
  Gap& gap =
      threads_[track].gaps[std::find(devices.begin(), devices.end(), index) - devices.begin()];
  if (gap.start_ns != device.active.until_ns) return;
  const Interval span{gap.start_ns, time_ns};
  const bool is_before_steps = gap.start_ns < ranks_[profile_.tracks[track].rank].first_step_ns;
  for (const auto& [doing, idle_ns] : gap.parts) {
    // A thread that opens no range, as PyTorch's backward pass does, works in its launches' phase.
    if (outside_phases == Host::kOther && doing.first == Host::kOther &&
        !threads_[track].has_ranges && work_phase >= 0) {
      device.idle[{Host::kPhase, work_phase}].add(idle_ns, span, is_before_steps);
      continue;
    }
    const bool by_itself = outside_phases == Host::kOther || doing.first == Host::kPhase;
    device.idle[by_itself ? doing : Doing{outside_phases, -1}].add(idle_ns, span, is_before_steps);
  }
  gap.parts.clear();
}

void GpuTime::add_stream_event(const Event& event) {
  const Activity kind = profile_.names[event.name].activity;
  if (kind != Activity::kKernel && kind != Activity::kNccl && kind != Activity::kCopy) return;
  const std::size_t index = device_of_[event.track];
  Device& device = devices_[index];
  if (event.start_ns > device.active.until_ns) {
    device.last_launcher = launcher_of(event);
    end_gap(index, device.last_launcher, event.start_ns,
            device.active.total_ns == 0 ? Host::kBefore : Host::kOther,
            phases_.fold(outside_nccl(profile_, event.phase)));
  }
  device.active.add(event);
  if (kind == Activity::kKernel) {
    device.compute.add(event);
    if (devices_.size() > 1 && !event.unfinished()) speeds_.add(index, event);
    for (Transfer& transfer : device.transfers) transfer.with_compute.add(event);
    return;
  }
  Transfer& transfer = device.transfers[kind == Activity::kNccl ? kNcclKernels : kCopies];
  transfer.alone.add(event);
  transfer.with_compute.add(event);
}

std::vector<GpuUse::Idle> GpuTime::idle_causes(std::int64_t time_ns) const {
  constexpr const char* kHosts[] = {"mpi", "cuda", "phase", "other", "before", "after"};
  std::map<Doing, std::size_t> index;
  std::vector<GpuUse::Idle> causes;
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    for (const auto& [doing, gaps] : devices_[device].idle) {
      const auto [entry, added] = index.try_emplace(doing, causes.size());
      if (added) {
        const bool is_phase = doing.first == Host::kPhase;
        causes.push_back({kHosts[static_cast<int>(doing.first)],
                          is_phase ? phases_.path(doing.second) : profile_.name_text(doing.second),
                          is_phase ? doing.second : kNone});
      }
      GpuUse::Idle& cause = causes[entry->second];
      cause.idle_ns += gaps.ns;
      cause.before_steps_ns += gaps.before_steps_ns;
      if (ratio(gaps.ns, time_ns) < kNotableIdleShare) continue;
      if (cause.devices.empty()) cause.first = {gaps.ns, gaps.span};
      cause.devices.push_back(device);
    }
  }
  keep_largest(causes, [](const GpuUse::Idle& cause) { return cause.idle_ns; });
  return causes;
}

void GpuTime::finish(Report& report) {
  std::int64_t time_ns = report.recorded_ns;
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    const Device& device = devices_[index];
    if (device.known_until_ns >= report.run.wall_ns)
      end_gap(index, device.last_launcher, report.run.wall_ns, Host::kAfter);
    time_ns = std::max(time_ns, device.active.total_ns);
  }
  std::vector<GpuUse::Device> devices;
  devices.reserve(devices_.size());
  for (const Device& device : devices_) {
    const Interval unknown{std::max(device.known_until_ns, device.active.until_ns),
                           report.run.wall_ns};
    const std::int64_t rest_ns = time_ns - device.active.total_ns;
    const std::int64_t unknown_ns =
        std::min(profile_.recorded_ns(device.ranks[0], unknown), rest_ns);
    devices.push_back({device.label, device.ranks, device.compute.total_ns, device.active.total_ns,
                       rest_ns - unknown_ns, unknown_ns, device.gpu});
  }
  speeds_.compare(devices);
  std::erase_if(devices, [](const GpuUse::Device& device) { return device.active_ns == 0; });
  std::erase_if(devices_, [](const Device& device) { return device.active.total_ns == 0; });
  if (devices_.empty()) return;

  GpuUse use{.devices = std::move(devices),
             .idle = idle_causes(time_ns),
             .overlap = {{"NCCL kernels"}, {"copies"}, {"MPI"}}};
  for (const Device& device : devices_) {
    for (int kind = 0; kind < kTransferKinds; ++kind) {
      const auto& [alone, with_compute] = device.transfers[kind];
      use.overlap[kind].total_ns += alone.total_ns;
      use.overlap[kind].overlapped_ns +=
          alone.total_ns + device.compute.total_ns - with_compute.total_ns;
    }
  }
  keep_largest(use.overlap, [](const GpuUse::Overlap& overlap) { return overlap.total_ns; });
  report.gpu_efficiency = efficiency_of(use.devices, time_ns);
  report.gpu = std::move(use);
}

}  // namespace rankscope::analysis
