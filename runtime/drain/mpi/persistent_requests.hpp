// What each start of a persistent request does.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "runtime/drain/mpi/requests.hpp"

namespace rankscope::drain::mpi {

class PersistentRequests {
 public:
  struct Definition {
    wire::mpi::Kind kind;
    std::int32_t peer, tag;
    std::int64_t bytes;
    std::shared_ptr<Comm> comm;
    std::uint64_t made_ticks;
    std::int32_t next_sequence;  // for a collective
  };

  explicit PersistentRequests(Process& process) : process_(process) {}

  // Emits `event`, the call that made the request.
  void define(spool::Event event, wire::mpi::Kind kind, Comm* comm, Handle handle);

  // Gives what the request was defined as, or nullptr. A collective's start gets its `sequence`.
  const Definition* start(const wire::mpi::Started& started, std::int32_t& sequence);

  void free(Handle handle);

 private:
  Process& process_;
  std::unordered_map<std::uint64_t, Definition> definitions_;
  std::size_t room_ = 1024;
  Allowance<Definition> allowance_;
};

}  // namespace rankscope::drain::mpi
