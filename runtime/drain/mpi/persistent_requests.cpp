#include "runtime/drain/mpi/persistent_requests.hpp"

namespace rankscope::drain::mpi {

// Ranks may start persistent collectives in different orders, so each request numbers its own
// starts, apart from the communicator's other collectives.
constexpr std::int32_t kFirstStart = 1 << 30, kStartsApart = 1 << 20;

void PersistentRequests::define(spool::Event event, wire::mpi::Kind kind, Comm* comm,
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

const PersistentRequests::Definition* PersistentRequests::start(const wire::mpi::Started& started,
                                                                std::int32_t& sequence) {
  const auto found = definitions_.find(started.old_request);
  if (found == definitions_.end()) return nullptr;
  Definition& definition = found->second;
  if (definition.next_sequence >= 0 && !process_.has_gap()) {
    sequence = kFirstStart | definition.next_sequence;
    definition.next_sequence = (definition.next_sequence + 1) % kFirstStart;
  }
  if (started.request == started.old_request) return &definition;
  Definition moved = std::move(definitions_.extract(found).mapped());
  return &(definitions_[started.request] = std::move(moved));
}

void PersistentRequests::free(Handle handle) {
  const auto found = definitions_.find(handle.value);
  if (found != definitions_.end() && found->second.made_ticks <= handle.ticks) {
    definitions_.erase(found);
  }
}

}  // namespace rankscope::drain::mpi
