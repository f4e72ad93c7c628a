// Keeps account of the time that ranks spend waiting for each other, and charges it to the rank
// that caused it.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <unordered_map>
#include <vector>

#include "hdf5io/vocabulary/waits.hpp"
#include "runtime/analysis/folded_phases.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/replay/roles.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min() / 4;

// Stands for a name where a group of NCCL's sends and receives joins every pair of ranks.
constexpr std::int32_t kAllToAll = -2;

inline std::string call_text(const Profile& profile, std::int32_t name) {
  return name == kAllToAll ? "all-to-all" : os::without_parameters(profile.name_text(name));
}

// A name, short enough for a sentence.
inline std::string brief(const std::string& name) { return os::shortened(name, 60); }

inline bool is_on_gpu(const Profile& profile, std::int32_t name) {
  return name == kAllToAll || profile.names[name].activity == Activity::kNccl;
}

class Waits {
 public:
  // The waits that one rank caused in one call and phase.
  struct Cause {
    WaitKind kind;
    std::int32_t rank, name, phase;
    std::int32_t comm = kNone;  // the latest, of a collective
    std::int64_t count = 0, direct_ns = 0, indirect_ns = 0;
    std::int32_t site = kNone;
    Interval example;  // one of the waits

    [[nodiscard]] std::int64_t total_ns() const { return direct_ns + indirect_ns; }
  };

  // The moment a rank did what another was waiting for.
  struct Release {
    WaitKind kind = WaitKind::kLateArrival;
    std::int32_t rank = kNone, name = kNone, phase = kNone;
    std::int64_t time_ns = kNever;
    std::int64_t last_met_ns = kNever;  // when the two were last in step
    std::int32_t comm = kNone, site = kNone;
  };

  // A rank's GPU starts a collective or a transfer.
  struct Arrival {
    std::int64_t start_ns = 0, end_ns = 0;
    std::int32_t rank = kNone, track = kNone, name = kNone, phase = kNone;
    std::int32_t waits_in = kNone;  // the kernel that carries it out
  };

  Waits(const Profile& profile, const FoldedPhases& phases, const Rows<Role>& roles);

  void count_round(std::int32_t rank, std::int32_t name, std::int32_t site = kNone) {
    ++arrivals_[{pair_key(rank, name), pair_key(lines_[site], 0)}];
  }
  void count_late(const Release& release) { ++causes_[cause_of(release)].count; }
  // Gives when the two ranks met before.
  std::int64_t count_transfer(std::int32_t source, std::int32_t dest, std::int64_t time_ns);
  [[nodiscard]] std::int64_t last_met_ns(std::int32_t comm) const {
    return std::max(comm_met_ns_[comm], all_met_ns_);
  }
  // All members of a collective were in it at that time.
  void note_meeting(std::int32_t comm, std::size_t members, std::int64_t time_ns);
  void charge(std::int32_t victim, std::int32_t call_name, std::int64_t wait_ns,
              const Release& release);

  // These three are for kernels that have been matched. Arrivals come earliest first.
  void add_round(std::int32_t comm, std::span<const Arrival> arrivals);
  void count_arrival(const Arrival& arrival, bool is_last);
  void add_wait(const Arrival& early, const Arrival& late, WaitKind kind, std::int64_t last_met_ns);

  [[nodiscard]] const std::vector<Cause>& causes() const { return causes_; }
  // How often the rank could have been late in that way.
  [[nodiscard]] std::int64_t chances(const Cause& cause) const;
  [[nodiscard]] std::int64_t waited_by(std::int32_t rank) const { return ranks_[rank].waited_ns; }
  [[nodiscard]] std::int64_t gpu_rounds(std::int32_t rank) const { return ranks_[rank].gpu_rounds; }
  [[nodiscard]] std::int64_t waited_in(std::int32_t name) const { return waited_in_[name]; }
  // What `culprit` cost each rank. Empty in a run too large to keep every pair.
  [[nodiscard]] std::vector<std::int64_t> victims_of(std::int32_t culprit) const;
  // The waits that came before the agents began their tally, as /waits would have them.
  [[nodiscard]] std::vector<WaitRow> before_tally() const;

 private:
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
    std::uint64_t who, what;
    bool operator==(const CauseKey&) const = default;
  };
  struct CauseHash {
    std::size_t operator()(const CauseKey& key) const noexcept;
  };

  std::int64_t exchange_last_send(std::int32_t source, std::int32_t dest, std::int64_t send_ns);
  std::size_t cause_of(const Release& release);
  void note_if_before_tally(std::int32_t victim, std::int32_t call_name, std::int64_t wait_ns,
                            const Release& release);

  const Profile& profile_;
  const FoldedPhases& phases_;
  const Rows<Role>& roles_;
  std::vector<RankState> ranks_;
  Rows<std::int64_t> comm_met_ns_;
  std::int64_t all_met_ns_ = kNever;
  std::vector<Channel> channels_;  // a cache, so that all-to-all traffic stays in bounded memory
  std::vector<Cause> causes_;
  std::unordered_map<CauseKey, std::size_t, CauseHash> cause_index_;
  std::unordered_map<CauseKey, std::int64_t, CauseHash> arrivals_;  // by rank, name and site
  std::unordered_map<CauseKey, WaitRow, CauseHash> before_tally_;
  // For each site, the first that has the same line. Sites without one are not told apart.
  Rows<std::int32_t> lines_;
  std::vector<std::int64_t> waited_in_;  // by name
  std::vector<std::int64_t> pair_ns_;    // by culprit and victim
};

}  // namespace rankscope::analysis
