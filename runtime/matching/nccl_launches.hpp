// Ties each NCCL kernel to the calls that it carries out.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "hdf5io/vocabulary/nccl.hpp"

namespace rankscope::matching {

// A process's calls are given to it in the order of time, and a launch after the call that made it.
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
  // Where and when a host made a call.
  struct Place {
    std::int32_t process, track;
    std::int64_t start_ns, end_ns;
  };

  // A launch may come up to `lag` of its process's batches after its own.
  explicit NcclLaunches(std::size_t lag) : lag_(lag) {}

  // Takes the name of a CUDA call.
  static bool is_launch(std::string_view name);

  // `call.sequence` is a transfer's tag.
  void add_call(const Place& place, NcclRole role, const Call& call);
  void add_launch(const Place& place, std::int64_t correlation);
  // Null for a kernel that no call accounts for, as in a graph's replay. Ask once for each kernel.
  std::shared_ptr<Batch> take(std::int64_t correlation);

 private:
  struct Group {
    int depth = 0;
    std::vector<Call> calls;
  };
  struct Queued {
    Place place;
    std::shared_ptr<Batch> batch;
    bool is_launched = false;  // by the thread that queued it
  };

  void queue(const Place& place, std::vector<Call> calls);

  std::size_t lag_, queued_count_ = 0;
  std::unordered_map<std::int32_t, Group> groups_;                     // by track
  std::unordered_map<std::int32_t, std::deque<Queued>> queued_;        // by process
  std::unordered_map<std::int64_t, std::shared_ptr<Batch>> launched_;  // by correlation
};

}  // namespace rankscope::matching
