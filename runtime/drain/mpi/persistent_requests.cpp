#include "runtime/drain/mpi/persistent_requests.hpp"

namespace rankscope::drain::mpi {

// Ranks may start persistent collectives in different orders, so each request numbers its own
// starts, apart from the communicator's other collectives.
constexpr std::int32_t kFirstStart = 1 << 30, kStartsApart = 1 << 20;

void PersistentRequests::define(spool::Event& event, wire::mpi::Kind kind, Comm* comm,
                                Handle handle) {
  constexpr std::size_t kEntryBytes = sizeof(Definition) + 48;
  definitions_.erase(handle.value);
  if (definitions_.size() >= room_ && allowance_.take(kEntryBytes)) ++room_;
  if (definitions_.size() < room_) {
    definitions_[handle.value] = {
        kind,
        event.peer,
        event.tag,
        event.bytes,
        comm != nullptr ? comm->shared_from_this() : nullptr,
        handle.ticks,
        event.sequence < 0 ? kNone : event.sequence % (kFirstStart / kStartsApart) * kStartsApart};
  } else {
    process_.note("mpi-persistent-cap",
                  "too many persistent MPI requests existed at once: the messages of some are "
                  "not counted, and others on their channels may be matched wrongly");
  }
  event.bytes = kNone;  // Nothing moves until it is started.
  process_.emit(event);
}

bool PersistentRequests::start(spool::Event& event, const wire::mpi::Started& started,
                               std::uint64_t ticks) {
  const auto found = definitions_.find(started.old_request);
  if (found == definitions_.end()) return false;
  Definition& definition = found->second;
  event.peer = definition.peer;
  event.tag = definition.tag;
  event.bytes = definition.bytes;
  event.comm = definition.comm != nullptr ? definition.comm->row() : kNone;
  if (definition.next_sequence >= 0 && !process_.has_gap()) {
    event.sequence = kFirstStart | definition.next_sequence;
    definition.next_sequence = (definition.next_sequence + 1) % kFirstStart;
  }
  requests_.post(event, definition.kind, definition.comm.get(), {started.request, ticks});
  if (started.request != started.old_request) {
    Definition moved = std::move(definitions_.extract(found).mapped());
    definitions_[started.request] = std::move(moved);
  }
  return true;
}

void PersistentRequests::free(Handle handle) {
  const auto found = definitions_.find(handle.value);
  if (found != definitions_.end() && found->second.made_ticks <= handle.ticks) {
    definitions_.erase(found);
  }
}

}  // namespace rankscope::drain::mpi
