// Matches communication kernels across ranks. A kernel spins until its peers' have started, so that
// part of it is waiting, and only the rest moves data.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/bandwidth.hpp"
#include "runtime/analysis/replay/meetings.hpp"
#include "runtime/analysis/waits.hpp"
#include "runtime/matching/nccl_launches.hpp"

namespace rankscope::analysis {

// Events are given to it in the order of time.
class GpuWaits {
 public:
  // By the GPU's clock, a kernel can start a little before its launch does by the host's. So a
  // kernel is matched only this long after its start.
  static constexpr std::int64_t kLaunchSkewNs = 1'000'000;

  GpuWaits(const Profile& profile, Waits& waits, Meetings& meetings);

  void add_host_event(const Event& event);
  void add_kernel(const Event& kernel);
  void advance(std::int64_t now_ns);
  void finish();
  // Fills in `late`, `bandwidth` and `rounds_matched_by_time`.
  void describe(GpuUse& use) const;

 private:
  using NcclLaunches = matching::NcclLaunches;
  using Call = NcclLaunches::Call;
  using ByEnd = std::multimap<std::tuple<int, int, std::int64_t>, std::size_t>;

  // The kernels of one collective.
  struct Round {
    std::vector<Waits::Arrival> arrivals;
    Bandwidths::Transfer transfer;
    std::int32_t sequence = kNone;  // none if its kernels are matched by time
    ByEnd::iterator by_end;
    std::int64_t shortest_ns = 0, latest_end_ns = 0;
    std::shared_ptr<Meeting> meeting;
  };
  // One kernel's sends and receives.
  struct Exchange {
    Waits::Arrival arrival;
    std::int32_t comm = kNone;
    bool is_all_to_all = false;
    std::int64_t last_met_ns = 0;
    Bandwidths::Transfer transfer;
    // The latest of its peers to start while it ran.
    Waits::Arrival released_by{.rank = kNone};
    WaitKind kind = WaitKind::kLateSender;
  };
  struct OpenEnd {
    std::size_t exchange;
    std::int32_t name;
    std::shared_ptr<Meeting> meeting;
  };
  using Expiry = std::pair<std::int64_t, std::size_t>;

  void match(const Event& kernel);
  void join_round(const Event& kernel, const std::vector<Call>& calls);
  std::size_t round_ending_with(const Event& kernel, std::int32_t comm);
  void close_round(std::size_t id);
  void join_exchange(const Event& kernel, const std::vector<Call>& calls);
  [[nodiscard]] bool is_all_to_all(const Event& kernel, const std::vector<Call>& calls) const;
  bool meet(std::size_t id, const Event& kernel, const Call& call);
  void close_exchange(std::size_t id);
  void expire(std::int64_t now_ns);

  const Profile& profile_;
  Waits& waits_;
  Meetings& meetings_;
  NcclLaunches launches_;
  std::vector<char> is_launch_;  // by name
  Bandwidths bandwidths_;
  std::deque<Event> held_;
  std::size_t next_id_ = 1;
  std::unordered_map<std::size_t, Round> rounds_;
  std::unordered_map<std::uint64_t, std::size_t> by_sequence_;  // and communicator
  ByEnd by_end_;                         // by communicator, kernel and the first member's end
  std::vector<std::size_t> last_round_;  // by rank
  std::unordered_map<std::size_t, Exchange> exchanges_;
  // By communicator, source, destination and sequence.
  std::map<std::tuple<int, int, int, int>, OpenEnd> open_ends_;
  Rows<std::int64_t> all_met_ns_;  // by communicator: the start of its last all-to-all
  std::priority_queue<Expiry, std::vector<Expiry>, std::greater<>> expiries_;
  std::int64_t rounds_matched_by_time_ = 0;
};

}  // namespace rankscope::analysis
