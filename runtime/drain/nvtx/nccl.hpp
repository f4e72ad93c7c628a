#pragma once

#include <cstdint>
#include <set>
#include <unordered_map>

#include "runtime/drain/process.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::drain {

// One process's NCCL communicators, as the payloads of NCCL's NVTX ranges describe them.
class NcclComms {
 public:
  explicit NcclComms(Process& process) : process_(process) {}

  // Fills in the call's bytes, communicator, peer and sequence.
  void describe(const wire::NvtxDetails& details, spool::Event& call);

 private:
  struct Comm {
    std::set<int> local_ranks;  // several where one process drives several GPUs
    std::int64_t collective_calls = 0;
  };

  void join(int row, int comm_rank);

  Process& process_;
  std::unordered_map<int, Comm> comms_;
};

}  // namespace rankscope::drain
