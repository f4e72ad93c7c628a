#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "runtime/drain/process.hpp"
#include "runtime/sampling/metric.hpp"
#include "runtime/sampling/node_sensors.hpp"
#include "runtime/sampling/nvml.hpp"
#include "runtime/sampling/observers.hpp"
#include "runtime/sampling/process_forest.hpp"

namespace rankscope::sampling {
namespace {

constexpr std::int64_t kNoTime = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kFirstGapNs = 100'000'000;

enum Gauge : std::uint8_t { kResident = kCounterCount, kVirtual, kPeakResident, kRankMetricCount };

// In the order of Counter, then of Gauge.
constexpr std::array<MetricType, kRankMetricCount> kRankMetrics = {
    counter("rank.cpu_time", "ns"),
    counter("rank.system_time", "ns"),
    counter("rank.cpu_wait_time", "ns"),
    counter("rank.minor_faults", "faults"),
    counter("rank.major_faults", "faults"),
    counter("rank.context_switches", "switches"),
    counter("rank.io_read", "bytes"),
    counter("rank.io_written", "bytes"),
    counter("rank.storage_read", "bytes"),
    counter("rank.storage_written", "bytes"),
    gauge("rank.resident_memory", "bytes"),
    gauge("rank.virtual_memory", "bytes"),
    gauge("rank.peak_resident_memory", "bytes")};

Counters counters_of(const wire::Usage& usage) {
  Counters counters;
  const auto set = [&](Counter counter, std::int64_t value) {
    if (value >= 0) counters.set(counter, value);
  };
  set(kCpuNs, usage.user_ns + usage.system_ns);
  set(kSystemNs, usage.system_ns);
  set(kMinorFaults, usage.minor_faults);
  set(kMajorFaults, usage.major_faults);
  set(kContextSwitches, usage.voluntary_switches + usage.involuntary_switches);
  set(kReadBytes, usage.read_chars);
  set(kWrittenBytes, usage.written_chars);
  set(kStorageReadBytes, usage.read_bytes);
  set(kStorageWrittenBytes, usage.written_bytes);
  return counters;
}

class MetricsObserver final : public drain::Observer {
 public:
  MetricsObserver(drain::Recording& recording, const std::vector<int>& step_cpus,
                  const GpuChoice& gpus, std::int64_t interval_ns)
      : recording_(recording),
        interval_ns_(std::max<std::int64_t>(interval_ns, 1)),
        node_(recording, step_cpus),
        gpus_(recording, gpus, interval_ns_) {
    names_.fill(kNone);
    if (access("/proc/thread-self/children", R_OK) != 0) {
      recording.note("metrics-children-unlisted",
                     "this kernel lacks CONFIG_PROC_CHILDREN, so a child that records no events "
                     "counts in its rank's metrics only once it has been waited for");
    }
  }

  void process_started(drain::Process& process, bool leads) override {
    const int pid = process.row().pid;
    auto rank = ranks_.find(&process.window());
    if (!leads) {
      if (rank != ranks_.end()) forest_.adopt(pid, rank->second.family);
      return;
    }
    // A script that starts mpirun twice gives each rank a second leader, and its counters go on.
    if (rank == ranks_.end()) {
      rank = ranks_.emplace(&process.window(), Rank{&process, forest_.lead(pid)}).first;
      early_gap_ns_ = kFirstGapNs;
      early_ns_ = std::min(early_ns_, wire::clock_ns() + kFirstGapNs);
    } else {
      forest_.lead(pid, rank->second.family);
    }
    leaders_.insert(&process);
    sample_rank(rank->second);
  }

  void process_ended(drain::Process& process, std::int64_t end_ns) override {
    const auto rank = ranks_.find(&process.window());
    if (rank == ranks_.end()) return;
    if (const auto& usage = process.final_usage()) {
      forest_.set_final(process.row().pid, counters_of(*usage));
      rank->second.peak_bytes = std::max(rank->second.peak_bytes, usage->peak_resident_bytes);
    }
    if (leaders_.erase(&process) == 0) return;
    forest_.end_lead(process.row().pid);
    sample_rank(rank->second, end_ns);
  }

  std::int64_t poll(std::int64_t now_ns) override {
    gpus_.collect();
    if (now_ns >= early_ns_ && now_ns < next_ns_) sample_early();
    if (now_ns < next_ns_) return std::min(next_ns_, early_ns_);
    const std::int64_t began_ns = wire::clock_ns();
    sample(began_ns);
    // Keep to the grid, unless that would leave the drain less than half of the time.
    if (next_ns_ == 0) next_ns_ = began_ns;
    const std::int64_t earliest_ns = began_ns + 2 * (wire::clock_ns() - began_ns);
    next_ns_ += ((earliest_ns - next_ns_) / interval_ns_ + 1) * interval_ns_;
    return std::min(next_ns_, early_ns_);
  }

  void thin_out() override {
    constexpr std::int64_t kMaxIntervalNs = 1LL << 50;
    gpus_.set_interval(interval_ns_ = std::min(2 * interval_ns_, kMaxIntervalNs));
  }

  void finish(std::int64_t now_ns) override {
    const std::int64_t end_ns = std::max(now_ns, sampled_ns_ + 1);
    sample(end_ns, end_ns);
    gpus_.finish(sampled_ns_);
  }

 private:
  struct Rank {
    drain::Process* leader;
    int family;
    std::int64_t peak_bytes = 0;
    std::int64_t sampled_ns = 0;
  };

  void sample(std::int64_t time_ns, std::int64_t latest_ns = kNoTime) {
    sampled_ns_ = time_ns;
    node_.sample(time_ns);
    for (auto& [window, rank] : ranks_) sample_rank(rank, latest_ns);
  }

  // Memory changes fastest at the start, and a short run would otherwise have no course at all.
  void sample_early() {
    for (auto& [window, rank] : ranks_) sample_rank(rank);
    early_gap_ns_ += early_gap_ns_ / 2;
    early_ns_ = early_gap_ns_ < interval_ns_ / 2 ? wire::clock_ns() + early_gap_ns_ : kNoTime;
  }

  // The time is taken after the reading. An earlier one would put the counters' growth since then
  // into too short a period.
  void sample_rank(Rank& rank, std::int64_t latest_ns = kNoTime) {
    const FamilyUsage usage = forest_.measure(rank.family);
    const std::int64_t time_ns = std::min(wire::clock_ns(), latest_ns);
    const bool is_launcher = rank.leader->row().rank == kNone;
    if (!usage.is_fresh || is_launcher) return;
    // Sorting by time must keep a counter's values in order.
    rank.sampled_ns = std::max(time_ns, rank.sampled_ns + 1);
    for (std::size_t metric = 0; metric < kCounterCount; ++metric) {
      if (usage.counters.known[metric]) add(rank, metric, usage.counters.values[metric]);
    }
    if (usage.memory) {
      add(rank, kResident, usage.memory->resident_bytes);
      add(rank, kVirtual, usage.memory->virtual_bytes);
      rank.peak_bytes = std::max(rank.peak_bytes, usage.memory->resident_bytes);
    }
    if (rank.peak_bytes > 0) add(rank, kPeakResident, rank.peak_bytes);
  }

  void add(const Rank& rank, std::size_t metric, std::int64_t value) {
    int& name = names_[metric];
    if (name == kNone) name = recording_.name(kRankMetrics[metric].name());
    recording_.add({.time_ns = rank.sampled_ns,
                    .value = static_cast<double>(value),
                    .name = name,
                    .process = rank.leader->index()});
  }

  drain::Recording& recording_;
  std::int64_t interval_ns_;
  std::int64_t next_ns_ = 0;
  std::int64_t early_ns_ = kNoTime, early_gap_ns_ = 0;
  std::int64_t sampled_ns_ = 0;
  NodeSensors node_;
  GpuSampler gpus_;
  ProcessForest forest_;
  // A rank's number can change at MPI_Init, but its processes always share one window.
  std::unordered_map<const drain::Window*, Rank> ranks_;
  std::unordered_set<const drain::Process*> leaders_;
  std::array<int, kRankMetricCount> names_{};
};

}  // namespace

std::unique_ptr<drain::Observer> make_metrics_observer(drain::Recording& recording,
                                                       const std::vector<int>& step_cpus,
                                                       const GpuChoice& gpus,
                                                       std::int64_t interval_ns) {
  return std::make_unique<MetricsObserver>(recording, step_cpus, gpus, interval_ns);
}

}  // namespace rankscope::sampling
