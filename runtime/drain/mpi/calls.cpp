#include "runtime/drain/mpi/calls.hpp"

#include <algorithm>
#include <utility>

namespace rankscope::drain::mpi {

using namespace wire::mpi;
using spool::Event;
using spool::Numbering;
using spool::Occurrence;

namespace {

constexpr std::int64_t kMaxBytes = 1LL << 50;

std::int64_t checked_bytes(std::int64_t bytes) {
  return bytes >= 0 && bytes < kMaxBytes ? bytes : kNone;
}

std::int32_t low_half(std::uint64_t word) { return static_cast<std::int32_t>(word); }
std::int32_t high_half(std::uint64_t word) { return static_cast<std::int32_t>(word >> 32); }

}  // namespace

Calls::Key::Key(const Track& thread, const wire::RecordHeader& header, std::uint64_t site,
                const Envelope& envelope)
    : site(site),
      comm(envelope.comm),
      peer_and_tag(std::uint64_t{static_cast<std::uint32_t>(envelope.tag)} << 32 |
                   static_cast<std::uint32_t>(envelope.peer)),
      function(header.value),
      kind(header.kind),
      flags(header.flags),
      phase(thread.phase()),
      track(thread.index()) {}

inline std::uint64_t Calls::Key::hash() const {
  constexpr std::uint64_t kMixer = 0x9e3779b97f4a7c15;
  return ((site + comm + track) * kMixer + peer_and_tag + (std::uint64_t{1} * phase << 16)) *
         kMixer;
}

inline bool Calls::KnownRoute::is_route_of(const std::byte* record) const {
  if (word_at(record) != first_word) return false;
  if (key.kind == kComplete) return word_at(record + offsetof(ListRecord, site)) == key.site;
  const std::byte* envelope = record + offsetof(CallRecord, envelope);
  return word_at(record + offsetof(CallRecord, site)) == key.site &&
         word_at(envelope) == key.comm &&
         word_at(envelope + offsetof(Envelope, peer)) == key.peer_and_tag;
}

Calls::Calls(Process& process)
    : process_(process),
      comms_(process),
      requests_(process),
      persistent_(process),
      routes_(process) {
  names_.fill(kNone);
}

// Threads that make their first calls together may each send the list.
bool Calls::set_functions(std::string_view names) {
  if (!functions_.empty()) return true;
  for (std::size_t end = 0; (end = names.find(' ')) != std::string_view::npos;
       names.remove_prefix(end + 1)) {
    if (functions_.size() == kMaxFunctions) return false;
    functions_.push_back("MPI_" + std::string(names.substr(0, end)));
  }
  return true;
}

int Calls::name_of(std::uint32_t function) {
  const int name = function < kMaxFunctions ? names_[function] : kNone;
  return name != kNone ? name : add_name(function);
}

int Calls::add_name(std::uint32_t function) {
  if (function >= functions_.size()) return kNone;
  return names_[function] =
             process_.recording().name(spool::make_name("mpi", functions_[function]));
}

Comms& Calls::change_comms() {
  routes_.clear();
  return comms_;
}

Comm* Calls::address(Event& event, const Envelope& envelope) {
  Comm* comm = comms_.find(envelope.comm);
  event.tag = std::max(envelope.tag, kAny);
  if (comm != nullptr) {
    event.comm = comm->row();
    event.peer = comm->peer(envelope.peer);
  } else if (envelope.peer < 0) {
    event.peer = std::max(envelope.peer, kProcNull);
  } else {
    comms_.note_unknown();
  }
  return comm;
}

void Calls::finish() {
  routes_.clear();
  requests_.finish();
}

bool Calls::decode(const Track& thread, const RingRecord& record) {
  routes_.refresh();
  const std::uint8_t kind = record.header.kind;
  if (kind <= kReceive || kind == kComplete) return decode_common(thread, record);
  last_route_ = nullptr;
  return kind == kStart ? decode_starts(thread, record) : decode_request_call(thread, record);
}

[[gnu::flatten]] void Calls::decode_repeats(RecordRun& run) {
  const std::byte* place = run.place;
  KnownRoute* route = last_route_;
  if (route == nullptr) return;
  while (run.end - place >= static_cast<std::ptrdiff_t>(sizeof(CallRecord))) {
    if (route->next != nullptr && route->next->is_route_of(place)) [[likely]] {
      route = route->next;
    } else if (route->other_next != nullptr && route->other_next->is_route_of(place)) {
      route = route->other_next;
    } else {
      break;
    }
    const auto bytes =
        static_cast<std::uint16_t>(route->first_word >> 8 * offsetof(wire::RecordHeader, bytes));
    const std::uint64_t ticks = word_at(place + offsetof(wire::RecordHeader, ticks));
    if (bytes > run.end - place || ticks > run.until_ticks) break;
    RecordRun::prefetch(place);
    const std::int64_t end_ns = process_.to_ns(ticks);
    run.latest_ns = std::max(run.latest_ns, end_ns);
    act(*route, place, bytes, end_ns);
    place += bytes;
  }
  run.place = place;
  last_route_ = route;
}

[[gnu::flatten]] bool Calls::decode_common(const Track& thread, const RingRecord& record) {
  CallRecord call{};
  const bool has_request = (record.header.flags & (kNonblocking | kPersistent)) != 0;
  if (ListRecord list; record.header.kind == kComplete) {
    if (!record.read(list)) return false;
    call.site = list.site;
  } else if (!record.read(call) || (has_request && record.bytes.size() < sizeof(RequestRecord))) {
    return false;
  }
  KnownRoute* route = route_of({thread, record.header, call.site, call.envelope});
  if (route == nullptr) return false;
  std::memcpy(&route->first_word, &record.header, sizeof route->first_word);
  KnownRoute* last = std::exchange(last_route_, route == &routes_.spare() ? nullptr : route);
  if (last != nullptr && last_route_ != nullptr && last->next != route &&
      last->key.phase == route->key.phase && last->key.track == route->key.track) {
    last->other_next = std::exchange(last->next, route);
  }
  act(*route, record.bytes.data(), record.bytes.size(), record.time_ns);
  return true;
}

// The row of a call that starts one request is that request's.
bool Calls::decode_starts(const Track& thread, const RingRecord& record) {
  ListRecord list;
  if (!record.read(list) || name_of(record.header.value) == kNone) return false;
  const Occurrence call = occurrence(list.start_ticks, record.time_ns);
  const std::string_view tail = record.tail<ListRecord>();
  const bool is_single = tail.size() == sizeof(Started);
  bool has_row = (record.header.flags & kPartOfCall) != 0;
  for_each_item<Started>(tail, [&](const Started& started) {
    Occurrence it = call;
    const PersistentRequests::Definition* definition = persistent_.start(started, it.sequence);
    if (definition == nullptr) return;
    wire::RecordHeader header = record.header;
    if (!is_single) header.flags |= kPartOfCall;
    it.bytes = definition->bytes;
    const Route& route = route_of_start(thread, header, list.site, *definition);
    const Handle handle = {started.request, record.header.ticks};
    definition->kind == kReceive ? requests_.post_receive(route, it, handle)
                                 : requests_.post(route, it, handle);
    has_row = has_row || is_single;
  });
  if (!has_row) process_.emit(route_of({thread, record.header, list.site})->series, call);
  return true;
}

bool Calls::decode_request_call(const Track& thread, const RingRecord& record) {
  RequestRecord fields{};
  Event event;
  const std::uint8_t kind = record.header.kind;
  const bool has_request = kind != kMatchedReceive || (record.header.flags & kNonblocking) != 0;
  if (!(has_request ? record.read(fields) : record.read(fields.call)) ||
      !describe(event, {thread, record.header, fields.call.site})) {
    return false;
  }
  event = occurrence(fields.call.start_ticks, record.time_ns).of(event);
  const Handle given = {fields.request, fields.call.start_ticks};
  const Handle made = {fields.request, record.header.ticks};
  if (kind == kMatchedReceive) {
    const Handle message = {fields.call.envelope.comm, fields.call.start_ticks};
    has_request ? requests_.post_matched(event, message, made)
                : requests_.receive_matched(event, message);
    return true;
  }
  Comm* comm = address(event, fields.call.envelope);
  process_.emit(event);
  if (kind == kMatch) {
    event.flags |= spool::kMessageOnly;
    event.bytes = checked_bytes(fields.call.bytes);
    requests_.post_probed(event, comm, made);
  } else if (kind == kCancel) {
    requests_.cancel(given);
  } else {
    requests_.free(given);
    persistent_.free(given);
  }
  return true;
}

bool Calls::describe(Event& event, const Key& key) {
  event.track = key.track;
  event.name = name_of(key.function);
  event.phase = key.phase;
  event.flags = (key.flags & kPartOfCall) != 0 ? spool::kMessageOnly : 0;
  event.set_site(process_.site(key.site));
  return event.name != kNone;
}

inline Occurrence Calls::occurrence(std::uint64_t start_ticks, std::int64_t end_ns) {
  const std::int64_t start_ns = std::min(process_.to_ns(start_ticks), end_ns);
  count_time(start_ns, end_ns - start_ns);
  return {start_ns, end_ns - start_ns};
}

inline Calls::KnownRoute* Calls::known_route(const Key& key) const {
  return routes_.find(key.hash(), [&](const KnownRoute& known) { return known.key == key; });
}

// In place, since a program that never repeats a tag comes here for every call.
Calls::KnownRoute& Calls::begin_route(const Key& key) {
  static constexpr Event kBlank;
  KnownRoute& route = routes_.has_met(key.hash()) ? routes_.add(key.hash()) : routes_.spare();
  route.key = key;
  route.next = route.other_next = nullptr;
  route.series.common = kBlank;
  describe(route.series.common, key);
  return route;
}

void Calls::finish_route(KnownRoute& route, Kind kind) {
  requests_.find_channel(route, kind);
  process_.begin_series(route.series, &route != &routes_.spare());
}

Calls::KnownRoute* Calls::route_of(const Key& key) {
  if (KnownRoute* route = known_route(key)) return route;
  if (name_of(key.function) == kNone) return nullptr;
  KnownRoute& route = begin_route(key);
  route.comm = address(route.series.common,
                       {key.comm, low_half(key.peer_and_tag), high_half(key.peer_and_tag)});
  // Making a persistent request moves nothing.
  finish_route(route, (key.flags & kPersistent) != 0 ? kPlain : static_cast<Kind>(key.kind));
  route.action = action_of(route, key);
  return &route;
}

// Its communicator's handle may be gone, so the key has the Comm, and a kind that no call's has.
const Route& Calls::route_of_start(const Track& thread, wire::RecordHeader header,
                                   std::uint64_t site,
                                   const PersistentRequests::Definition& definition) {
  header.kind = definition.kind - wire::kFirstMpiKind;
  Comm* const comm = definition.comm.get();
  const Key key(thread, header, site,
                {reinterpret_cast<std::uint64_t>(comm), definition.peer, definition.tag});
  if (const Route* route = known_route(key)) return *route;
  KnownRoute& route = begin_route(key);
  route.comm = comm;
  route.series.common.comm = comm != nullptr ? comm->row() : kNone;
  route.series.common.peer = definition.peer;
  route.series.common.tag = definition.tag;
  finish_route(route, definition.kind);
  return route;
}

bool Calls::is_numbered(const Route& route, const Key& key) const {
  return key.kind == kCollective && route.comm != nullptr && !process_.has_gap();
}

inline void Calls::act(const KnownRoute& route, const std::byte* record, std::size_t bytes,
                       std::int64_t end_ns) {
  static_assert(offsetof(ListRecord, start_ticks) == offsetof(CallRecord, start_ticks));
  const std::uint64_t start_ticks = word_at(record + offsetof(ListRecord, start_ticks));
  route.action(*this, route, record, occurrence(start_ticks, end_ns).start_ns, end_ns, bytes);
}

// Word by word, since a copy of a whole item would be read back in pieces, which stalls.
inline void Calls::complete(const std::byte* record, std::size_t bytes, std::int64_t end_ns) {
  const std::uint64_t start_ticks = word_at(record + offsetof(ListRecord, start_ticks));
  for (std::size_t at = sizeof(ListRecord); at + sizeof(Completion) <= bytes;
       at += sizeof(Completion)) {
    const auto size = static_cast<std::int64_t>(word_at(record + at + offsetof(Completion, bytes)));
    const std::uint64_t source_and_tag = word_at(record + at + offsetof(Completion, source));
    requests_.complete({word_at(record + at), size < kMaxBytes ? size : kNone,
                        low_half(source_and_tag), high_half(source_and_tag)},
                       start_ticks, end_ns);
  }
}

void Calls::define(const KnownRoute& route, Occurrence it, Handle handle) {
  if (is_numbered(route, route.key)) it.sequence = route.comm->next_sequence();
  persistent_.define(it.of(route.series.common), static_cast<Kind>(route.key.kind), route.comm,
                     handle);
}

template <Calls::Effect kEffect>
void Calls::take_effect(Calls& calls, const KnownRoute& route, const std::byte* record,
                        std::int64_t start_ns, std::int64_t end_ns, std::size_t bytes) {
  Occurrence it{start_ns, end_ns - start_ns};
  if constexpr (kEffect == Effect::kComplete) {
    calls.complete(record, bytes, end_ns);
    if ((route.key.flags & kPartOfCall) == 0) calls.process_.emit(route.series, it);
    return;
  }
  it.bytes =
      checked_bytes(static_cast<std::int64_t>(word_at(record + offsetof(CallRecord, bytes))));
  const auto handle = [&] {
    return Handle{word_at(record + offsetof(RequestRecord, request)),
                  word_at(record + offsetof(wire::RecordHeader, ticks))};
  };
  if constexpr (kEffect == Effect::kCollective || kEffect == Effect::kPostCollective)
    it.sequence = route.comm->next_sequence();
  if constexpr (kEffect == Effect::kPlain) calls.process_.emit(route.series, it);
  if constexpr (kEffect == Effect::kCollective)
    calls.process_.emit<Numbering::kCollective>(route.series, it);
  if constexpr (kEffect == Effect::kSend) calls.requests_.send(route, it);
  if constexpr (kEffect == Effect::kReceive) calls.requests_.receive(route, it);
  if constexpr (kEffect == Effect::kPost || kEffect == Effect::kPostCollective)
    calls.requests_.post(route, it, handle());
  if constexpr (kEffect == Effect::kPostReceive) calls.requests_.post_receive(route, it, handle());
  if constexpr (kEffect == Effect::kDefine) calls.define(route, it, handle());
}

Calls::Action Calls::action_of(const Route& route, const Key& key) const {
  if (key.kind == kComplete) return take_effect<Effect::kComplete>;
  if ((key.flags & kPersistent) != 0) return take_effect<Effect::kDefine>;
  if ((key.flags & kNonblocking) != 0) {
    if (key.kind == kReceive) return take_effect<Effect::kPostReceive>;
    return is_numbered(route, key) ? take_effect<Effect::kPostCollective>
                                   : take_effect<Effect::kPost>;
  }
  if (route.series.common.role == spool::MessageRole::kSend) return take_effect<Effect::kSend>;
  if (route.channel != nullptr) return take_effect<Effect::kReceive>;
  return is_numbered(route, key) ? take_effect<Effect::kCollective> : take_effect<Effect::kPlain>;
}

}  // namespace rankscope::drain::mpi
