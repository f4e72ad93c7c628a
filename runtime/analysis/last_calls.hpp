// What each rank's last NCCL calls say of a hang. NCCL's calls return once they are queued, so a
// rank that waits is in none of them: it is told by how far each member of a communicator got.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

struct NcclWait {
  enum class Why : std::uint8_t {
    kAbsent,      // `ranks` never made the call
    kBehind,      // `ranks` queued it, but their GPUs are held up by something earlier
    kAllEntered,  // nobody is missing
    kAlone,       // the others finished it
  };

  NcclCallRow call;
  Why why = Why::kAllEntered;
  std::vector<std::int32_t> ranks;
};

class LastCalls {
 public:
  // `gpu_work` is by rank: the oldest that never finished, if that is known.
  LastCalls(const Profile& profile, const std::vector<PendingRow>& gpu_work);

  // The rank's oldest call that could not go on.
  std::optional<NcclWait> wait_of(std::int32_t rank);
  [[nodiscard]] std::int64_t last_call_ns(std::int32_t rank) const;
  // The first collective that its members call by different names or sizes.
  [[nodiscard]] std::optional<Finding> mismatch() const;

 private:
  struct Progress {
    std::int32_t entered = kNone, finished = kNone;
    const NcclCallRow* oldest_unfinished = nullptr;
  };
  // The rank, the communicator, the peer and whether it sends. Collectives have no peer.
  using Channel = std::tuple<int, int, int, bool>;

  [[nodiscard]] int finished(const NcclCallRow& call) const;
  [[nodiscard]] Channel channel_of(const NcclCallRow& call) const;
  [[nodiscard]] Progress progress(const Channel& channel) const;
  [[nodiscard]] bool is_absent(std::int32_t member, const Progress& its,
                               const NcclCallRow& call) const;
  [[nodiscard]] bool is_behind(std::int32_t member, const Progress& its) const;
  [[nodiscard]] std::optional<NcclWait> wait_in_collective(const NcclCallRow& call) const;
  [[nodiscard]] std::optional<NcclWait> wait_in_transfer(const NcclCallRow& call) const;

  const Profile& profile_;
  const std::vector<PendingRow>& gpu_work_;
  std::vector<std::vector<NcclCallRow>> calls_;        // by rank, oldest first
  std::vector<const NcclCallRow*> oldest_unfinished_;  // by rank
  std::map<Channel, Progress> progress_;
  // Members are many, and ask the same: by communicator, sequence and whether it finished.
  std::map<std::tuple<int, int, int, int>, std::optional<NcclWait>> collective_waits_;
};

// "collective 22 (ncclAllReduce) of NCCL communicator 0"
std::string describe_call(const Profile& profile, const NcclCallRow& call);
std::string describe_comm(const Profile& profile, std::int32_t comm);

}  // namespace rankscope::analysis
