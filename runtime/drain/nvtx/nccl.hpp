#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "hdf5io/vocabulary/nccl.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::drain {

// One process's NCCL communicators and operations, as NCCL's NVTX ranges describe them.
class NcclCalls {
 public:
  explicit NcclCalls(Process& process);

  // Fills in the call's bytes, communicator, peer and sequence. A transfer's number is its tag.
  void describe(const wire::NvtxDetails& details, spool::Event& call);
  void returned(const spool::Event& call);
  // Adds the last operations to the catalog, from which a hang is explained.
  void finish();

 private:
  // What a set-up says of this process's place in the new communicator.
  struct Place {
    int size = 0, rank = kNone, key = 0, parent_rank = kNone;
    bool operator==(const Place&) const = default;
  };
  struct Comm {
    std::set<int> local_ranks;      // several where one process drives several GPUs
    int unnumbered_member = kNone;  // its entry in the catalog, while its rank is unknown
  };
  struct Channel {
    std::int64_t calls = 0;
    NcclCallRow newest;
  };
  struct Group {
    int depth = 0;
    std::int64_t first_call = 0;
  };

  NcclRole role_of(const spool::Event& call);
  Place take_unnamed_set_up();
  void join(int row, const Place& place);
  void number(NcclRole role, spool::Event& call);
  void set_queued(std::int64_t first_call, std::int64_t time_ns);

  Process& process_;
  std::size_t node_rows_;                    // the most that /nccl_calls takes from this node
  std::unordered_map<int, NcclRole> roles_;  // by name
  std::unordered_map<int, Comm> comms_;
  std::vector<Place> unnamed_set_ups_;
  // By communicator, peer and whether it sends. Collectives have no peer.
  std::map<std::tuple<int, int, bool>, Channel> channels_;
  std::deque<NcclCallRow> recent_;
  std::int64_t calls_ = 0;
  std::unordered_map<int, Group> groups_;  // by track
};

}  // namespace rankscope::drain
