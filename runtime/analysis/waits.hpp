// Finds the time that ranks spend waiting for each other, and charges it to the rank that caused
// it.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/ranking.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {

enum class WaitKind : std::uint8_t { kLateArrival, kLateSender, kLateReceiver };
const char* to_string(WaitKind kind);

// Stands for a name where a group of NCCL's sends and receives joins every pair of ranks.
constexpr std::int32_t kAllToAll = -2;

inline std::string call_text(const Profile& profile, std::int32_t name) {
  return name == kAllToAll ? "all-to-all" : os::without_parameters(profile.name_text(name));
}

inline bool is_on_gpu(const Profile& profile, std::int32_t name) {
  return name == kAllToAll || profile.names[name].activity == Activity::kNccl;
}

// Events and messages are given to it in the order of time.
class Waits {
 public:
  // The waits that one rank caused in one call and phase.
  struct Cause {
    WaitKind kind;
    std::int32_t rank, name, phase;
    std::int64_t count = 0, direct_ns = 0, indirect_ns = 0;

    [[nodiscard]] std::int64_t total_ns() const { return direct_ns + indirect_ns; }
  };

  // A rank enters a collective or a transfer.
  struct Arrival {
    std::int64_t start_ns = 0, end_ns = 0;
    std::int32_t rank = kNone, track = kNone, name = kNone, phase = kNone;
    std::int32_t waits_in = kNone;  // the call itself, or the kernel that carries it out
  };

  explicit Waits(const Profile& profile);

  void add_mpi_call(const Event& event);
  void add_message(const MessageRow& message);
  // These four are for kernels that have been matched already. Arrivals come earliest first.
  void add_round(std::int32_t comm, std::span<const Arrival> arrivals);
  void count_arrival(const Arrival& arrival, bool is_last);
  // Gives when the two ranks met before.
  std::int64_t count_transfer(std::int32_t source, std::int32_t dest, std::int64_t time_ns);
  void add_wait(const Arrival& early, const Arrival& late, WaitKind kind, std::int64_t last_met_ns);

  // Settles the collectives that no arrival from now on can have held up.
  void close_rounds_before(std::int64_t now_ns);
  void finish();

  [[nodiscard]] const std::vector<Cause>& causes() const { return causes_; }
  // How often the rank could have been late in that way.
  [[nodiscard]] std::int64_t chances(const Cause& cause) const;
  [[nodiscard]] std::int64_t waited_by(std::int32_t rank) const { return ranks_[rank].waited_ns; }
  [[nodiscard]] std::int64_t gpu_rounds(std::int32_t rank) const { return ranks_[rank].gpu_rounds; }
  [[nodiscard]] std::int64_t waited_in(std::int32_t name) const { return waited_in_[name]; }
  // What `culprit` cost each rank. Empty in a run too large to keep every pair.
  [[nodiscard]] std::vector<std::int64_t> victims_of(std::int32_t culprit) const;

 private:
  static constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min();

  // The moment a rank did what another was waiting for.
  struct Release {
    WaitKind kind = WaitKind::kLateArrival;
    std::int32_t rank = -1, name = -1, phase = -1;
    std::int64_t time_ns = kNever;
    std::int64_t last_met_ns = kNever;  // when the two were last in step
  };
  // A thread's latest MPI call. Consecutive polls count as one.
  struct Call {
    std::int64_t start_ns = kNever, end_ns = kNever, inside_ns = 0, calls = 0;
    std::int32_t name = -1, phase = -1;
    MpiCall mpi;
    bool polling = false, collective = false;
    Release release;
    std::vector<Release> receives_to_come;  // for the thread's non-blocking sends
  };

  struct Round {
    std::vector<Arrival> arrivals;  // earliest first
    std::int64_t latest_end_ns = kNever;
  };
  // A wait that makes its rank late for others in turn.
  struct Delay {
    std::int64_t time_ns = kNever, length_ns = 0;
    std::size_t cause = 0;
  };
  struct RankState {
    std::array<Delay, 8> delays;
    std::size_t next_delay = 0;
    std::int64_t waited_ns = 0, sent = 0, received = 0, gpu_rounds = 0;
  };
  struct Channel {
    std::uint64_t ranks = ~std::uint64_t{0};
    std::int64_t last_send_ns = kNever;
  };
  struct CauseKey {
    std::uint64_t rank_and_kind, name_and_phase;
    bool operator==(const CauseKey&) const = default;
  };
  struct CauseHash {
    std::size_t operator()(const CauseKey& key) const noexcept;
  };

  void add_arrival(const Event& event);
  static void offer_receives(Call& wait);
  static void offer(Call& call, Release release);
  std::int64_t exchange_last_send(std::int32_t source, std::int32_t dest, std::int64_t send_ns);
  void settle(Call& call, std::int32_t rank);
  void close(std::int32_t comm, std::span<const Arrival> arrivals);
  std::size_t cause_of(const Release& release);
  void charge(std::int32_t victim, std::int32_t call_name, std::int64_t wait_ns,
              const Release& release, std::size_t cause);

  const Profile& profile_;
  std::vector<Call> calls_;  // by track
  std::vector<RankState> ranks_;
  std::unordered_map<std::uint64_t, Round> rounds_;  // by communicator and sequence
  Rows<std::int64_t> comm_met_ns_;
  std::int64_t all_met_ns_ = kNever;
  std::vector<Channel> channels_;  // a cache, so that all-to-all traffic stays in bounded memory
  std::vector<Cause> causes_;
  std::unordered_map<CauseKey, std::size_t, CauseHash> cause_index_;
  std::unordered_map<std::uint64_t, std::int64_t> arrivals_;  // by rank and name
  std::vector<std::int64_t> waited_in_;                       // by name
  std::vector<std::int64_t> pair_ns_;                         // by culprit and victim
};

}  // namespace rankscope::analysis
