// Ties each NCCL kernel to the calls that it carries out.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

// Host events are given to it in the order of time.
class NcclLaunches {
 public:
  struct Call {
    std::int32_t name, comm, sequence, peer;
    std::int64_t bytes;
  };
  // One call, or those of a group.
  struct Batch {
    std::vector<Call> calls;
    bool is_taken = false;  // a large batch has several kernels, and ranks meet in the first
  };

  explicit NcclLaunches(const Profile& profile);

  void add_host_event(const Event& event);
  // Null for a kernel that no call accounts for, as in a graph's replay. Ask once for each kernel.
  std::shared_ptr<Batch> take(std::int64_t correlation);

 private:
  struct Thread {
    int group_depth = 0;
    std::vector<Call> grouped;
    std::shared_ptr<Batch> batch;
    std::int64_t batch_end_ns = -1;
  };
  // A communicator that does not block launches from a thread of NCCL's, before the next call.
  struct Unlaunched {
    std::int32_t track = kNone;
    std::shared_ptr<Batch> batch;
  };

  void add_call(const Event& event);
  void add_launch(const Event& event);

  const Profile& profile_;
  std::vector<char> is_launch_;  // by name
  std::unordered_map<std::int32_t, Thread> threads_;
  Rows<Unlaunched> unlaunched_;                                        // by process
  std::unordered_map<std::int64_t, std::shared_ptr<Batch>> launched_;  // by correlation
};

}  // namespace rankscope::analysis
