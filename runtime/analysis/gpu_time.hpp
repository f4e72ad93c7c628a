// What each GPU did, and what the host was doing while it did nothing.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/folded_phases.hpp"
#include "runtime/analysis/kernel_speeds.hpp"
#include "runtime/analysis/ranking.hpp"

namespace rankscope::analysis {

// Events are given to it in the order of time.
class GpuTime {
 public:
  GpuTime(const Profile& profile, const FoldedPhases& phases);

  [[nodiscard]] bool has_devices() const { return !devices_.empty(); }
  void add_host_event(const Event& event);
  void add_stream_event(const Event& event);
  // Fills the report's `gpu` and `gpu_efficiency`, from its `recorded_ns`.
  void finish(Report& report);

 private:
  enum class Host : std::uint8_t { kMpi, kCuda, kPhase, kOther, kBefore, kAfter };
  // What a thread is doing: in a call, by name; in a phase; or neither.
  using Doing = std::pair<Host, std::int32_t>;

  // The length covered by intervals that come in the order of their starts.
  struct Cover {
    std::int64_t until_ns = std::numeric_limits<std::int64_t>::min(), total_ns = 0;
    void add(const Event& event);
  };
  // One kind of communication, and the same joined with computing, whose difference is the overlap.
  struct Transfer {
    Cover alone, with_compute;
  };
  enum TransferKind { kNcclKernels, kCopies, kMpiCalls, kTransferKinds };

  struct Gaps {
    std::int64_t ns = 0, before_steps_ns = 0;
    Interval span{std::numeric_limits<std::int64_t>::max(), 0};
    void add(std::int64_t more_ns, Interval within, bool is_before_steps);
  };

  struct Device {
    std::string label;
    std::vector<std::int32_t> ranks;
    std::int32_t gpu = kNone;
    std::int64_t known_until_ns = std::numeric_limits<std::int64_t>::max();
    Cover compute, active;
    Transfer transfers[kTransferKinds];
    std::map<Doing, Gaps> idle;
    std::int32_t last_launcher = -1;
  };
  // What a thread has done during a device's present gap. It counts only if that thread ends it.
  struct Gap {
    std::int64_t start_ns = 0;
    std::vector<std::pair<Doing, std::int64_t>> parts;
  };
  struct Open {
    std::int64_t end_ns;
    Doing doing;
  };

  struct Thread {
    std::vector<Open> open;  // the first to end is last
    std::int64_t now_ns = 0;
    std::vector<Gap> gaps;  // parallel to its rank's devices
    std::int64_t last_launch_ns = -1, last_correlation = -1;
    bool has_ranges = false;
  };
  struct RankState {
    std::vector<std::size_t> devices;
    std::vector<std::int32_t> threads;
    std::int64_t first_step_ns = std::numeric_limits<std::int64_t>::max();
  };

  void advance(std::int32_t track, std::int64_t time_ns);

  [[nodiscard]] std::int32_t launcher_of(const Event& work) const;
  void end_gap(std::size_t device, std::int32_t track, std::int64_t time_ns, Host outside_phases,
               std::int32_t work_phase = kNone);

  [[nodiscard]] std::vector<GpuUse::Idle> idle_causes(std::int64_t time_ns) const;

  const Profile& profile_;
  const FoldedPhases& phases_;
  KernelSpeeds speeds_;
  std::vector<Device> devices_;
  std::vector<std::size_t> device_of_;  // by track
  std::vector<Thread> threads_;         // by track
  std::vector<RankState> ranks_;
};

}  // namespace rankscope::analysis
