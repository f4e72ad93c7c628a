#include "runtime/drain/nvtx/nccl.hpp"

#include <algorithm>

namespace rankscope::drain {
namespace {

constexpr int kMaxLocalRanks = 128;
constexpr int kMaxMembers = 1 << 24;

}  // namespace

void NcclComms::describe(const wire::NvtxDetails& details, spool::Event& call) {
  if (details.bytes >= 0) call.bytes = details.bytes;
  if (details.comm == 0) return;  // A null communicator, or NCCL before 2.25.
  Recording& recording = process_.recording();
  call.comm = recording.comm(details.comm, "NCCL", 0);
  if (call.comm == kNone) return;

  // A set-up that does not block returns before the id is known. The size and rank then come only
  // with the call that ends the communicator.
  const int size = std::min(std::max(details.comm_size, details.local_devices), kMaxMembers);
  std::int32_t& member_count = recording.catalog().comms[call.comm].member_count;
  member_count = std::max(member_count, size);
  if (details.comm_rank >= 0 && details.comm_rank < size) join(call.comm, details.comm_rank);
  for (int rank = 0; rank < std::min(details.local_devices, kMaxLocalRanks); ++rank) {
    join(call.comm, rank);
  }

  if (const int peer = std::max(details.peer, details.root); peer >= 0) {
    call.peer = peer;
    call.flags |= spool::kPeerInComm;
  }
  if (details.bytes >= 0 && details.peer < 0) {
    Comm& comm = comms_[call.comm];
    const auto calls_each = std::max<std::int64_t>(std::ssize(comm.local_ranks), 1);
    call.sequence = static_cast<std::int32_t>(comm.collective_calls++ / calls_each & INT32_MAX);
  }
}

void NcclComms::join(int row, int comm_rank) {
  std::set<int>& ranks = comms_[row].local_ranks;
  if (ranks.size() < kMaxLocalRanks && ranks.insert(comm_rank).second) {
    process_.join_comm(row, comm_rank);
  }
}

}  // namespace rankscope::drain
