// What each start of a persistent request does.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "runtime/drain/mpi/requests.hpp"

namespace rankscope::drain::mpi {

class PersistentRequests {
 public:
  PersistentRequests(Process& process, Requests& requests)
      : process_(process), requests_(requests) {}

  // Emits `event`, the call that made the request.
  void define(spool::Event& event, wire::mpi::Kind kind, Comm* comm, Handle handle);

  // Posts `event` as the request was defined. False if it never was.
  bool start(spool::Event& event, const wire::mpi::Started& started, std::uint64_t ticks);

  void free(Handle handle);

 private:
  struct Definition {
    wire::mpi::Kind kind;
    std::int32_t peer, tag;
    std::int64_t bytes;
    std::shared_ptr<Comm> comm;
    std::uint64_t made_ticks;
    std::int32_t next_sequence;  // for a collective
  };

  Process& process_;
  Requests& requests_;
  std::unordered_map<std::uint64_t, Definition> definitions_;
  std::size_t room_ = 1024;
  Allowance<Definition> allowance_;
};

}  // namespace rankscope::drain::mpi
