// Turns the records of a process's MPI calls into events. Programs loop, so what a call means is
// worked out once for each route, and each route remembers the two that have followed it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/drain/mpi/comms.hpp"
#include "runtime/drain/mpi/persistent_requests.hpp"
#include "runtime/drain/mpi/requests.hpp"
#include "runtime/drain/record_run.hpp"

namespace rankscope::drain::mpi {

// Calls `use` with a copy of each item in a record's tail.
template <typename Item>
void for_each_item(std::string_view tail, auto use) {
  for (; tail.size() >= sizeof(Item); tail.remove_prefix(sizeof(Item))) {
    Item item;
    std::memcpy(&item, tail.data(), sizeof(Item));
    use(item);
  }
}

class Calls {
 public:
  explicit Calls(Process& process);

  static bool takes(const RingRecord& record) { return record.header.kind <= wire::mpi::kComplete; }
  // False for a record that makes no sense.
  [[nodiscard]] bool decode(const Track& thread, const RingRecord& record);
  // After that: takes the run's next records, for as long as they keep to a known order of routes.
  void decode_repeats(RecordRun& run);
  // Lists the open requests as pending, and emits every event that is still held.
  void finish();

  [[nodiscard]] bool set_functions(std::string_view names);
  [[nodiscard]] const std::vector<std::string>& functions() const { return functions_; }
  int name_of(std::uint32_t function);  // kNone if it is no function

  // Every route is forgotten, since a handle may now mean something else.
  Comms& change_comms();
  // Fills in the event's communicator, peer and tag.
  Comm* address(spool::Event& event, const wire::mpi::Envelope& envelope);
  const spool::Event* event_of(Handle request) { return requests_.event_of(request); }

  void count_time(std::int64_t start_ns, std::int64_t duration_ns) {
    Process::MpiStopwatch& stopwatch = process_.mpi_stopwatch();
    if (start_ns >= stopwatch.since_ns) [[unlikely]] {
      Process::add(stopwatch.total_ns, duration_ns);
    }
  }

 private:
  static constexpr std::size_t kMaxFunctions = 2048;

  // All that a call's Route follows from.
  struct Key {
    Key() = default;
    Key(const Track& thread, const wire::RecordHeader& header, std::uint64_t site,
        const wire::mpi::Envelope& envelope = {});
    bool operator==(const Key&) const = default;
    [[nodiscard]] std::uint64_t hash() const;

    std::uint64_t site = 0, comm = 0, peer_and_tag = 0;
    std::uint32_t function = 0;
    std::uint8_t kind = 0, flags = 0;
    int phase = kNone, track = 0;
  };

  enum class Effect : std::uint8_t {
    kPlain,
    kCollective,
    kSend,
    kReceive,
    kPost,
    kPostCollective,
    kPostReceive,
    kDefine,
    kComplete
  };

  struct KnownRoute;
  // Does what is left to do for a sound record of that route.
  using Action = void (*)(Calls& calls, const KnownRoute& route, const std::byte* record,
                          std::int64_t start_ns, std::int64_t end_ns, std::size_t bytes);

  struct KnownRoute : Route {
    [[nodiscard]] bool is_route_of(const std::byte* record) const;

    Key key;
    Action action = nullptr;
    KnownRoute* next = nullptr;  // These two have the same track and phase.
    KnownRoute* other_next = nullptr;
    std::uint64_t first_word = 0;  // of its last record, which was sound
  };

  [[gnu::noinline]] int add_name(std::uint32_t function);
  bool decode_common(const Track& thread, const RingRecord& record);
  bool decode_starts(const Track& thread, const RingRecord& record);
  bool decode_request_call(const Track& thread, const RingRecord& record);

  // Fills in what every call has, but for its times. False if it names no function.
  bool describe(spool::Event& event, const Key& key);
  spool::Occurrence occurrence(std::uint64_t start_ticks, std::int64_t end_ns);
  [[nodiscard]] KnownRoute* known_route(const Key& key) const;
  KnownRoute& begin_route(const Key& key);
  void finish_route(KnownRoute& route, wire::mpi::Kind kind);
  KnownRoute* route_of(const Key& key);  // nullptr if the call names no function
  const Route& route_of_start(const Track& thread, wire::RecordHeader header, std::uint64_t site,
                              const PersistentRequests::Definition& definition);

  [[nodiscard]] bool is_numbered(const Route& route, const Key& key) const;
  [[nodiscard]] Action action_of(const Route& route, const Key& key) const;
  void act(const KnownRoute& route, const std::byte* record, std::size_t bytes,
           std::int64_t end_ns);
  template <Effect kEffect>
  [[gnu::flatten]] static void take_effect(Calls& calls, const KnownRoute& route,
                                           const std::byte* record, std::int64_t start_ns,
                                           std::int64_t end_ns, std::size_t bytes);
  void complete(const std::byte* record, std::size_t bytes, std::int64_t end_ns);
  [[gnu::noinline]] void define(const KnownRoute& route, spool::Occurrence it, Handle handle);

  Process& process_;
  std::vector<std::string> functions_;
  std::array<int, kMaxFunctions> names_{};  // only the functions that are called get one
  Comms comms_;
  Requests requests_;
  PersistentRequests persistent_;
  SeriesCache<KnownRoute> routes_;
  KnownRoute* last_route_ = nullptr;
};

}  // namespace rankscope::drain::mpi
