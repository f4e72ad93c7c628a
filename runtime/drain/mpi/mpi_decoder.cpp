#include "runtime/drain/decoder.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/drain/mpi/comms.hpp"
#include "runtime/drain/mpi/persistent_requests.hpp"
#include "runtime/drain/mpi/requests.hpp"
#include "runtime/drain/record_run.hpp"

namespace rankscope::drain::mpi {
namespace {

using namespace wire::mpi;
using spool::Event;
using spool::Occurrence;

constexpr std::size_t kMaxFunctions = 2048;
constexpr std::int64_t kMaxBytes = 1LL << 50;

std::int64_t checked_bytes(std::int64_t bytes) {
  return bytes >= 0 && bytes < kMaxBytes ? bytes : kNone;
}

// Calls `use` with a copy of each item in a record's tail.
template <typename Item>
[[gnu::always_inline]] inline void for_each_item(std::string_view tail, auto use) {
  for (; tail.size() >= sizeof(Item); tail.remove_prefix(sizeof(Item))) {
    Item item;
    std::memcpy(&item, tail.data(), sizeof(Item));
    use(item);
  }
}

// "MPICH Version:\t4.0.2\n..." and "Open MPI v4.1.4, package: ..." go on for many lines.
std::string short_version(std::string_view text) {
  std::string version(text.substr(0, text.find_first_of(std::string_view("\n,\0", 3))));
  std::ranges::replace(version, '\t', ' ');
  return version;
}

// All that a call's Route follows from.
struct RouteKey {
  std::uint64_t site = 0, comm = 0, peer_and_tag = 0;
  std::uint32_t function = 0;
  std::uint16_t kind_and_flags = 0;
  int phase = kNone, track = 0;

  bool operator==(const RouteKey&) const = default;

  [[nodiscard, gnu::always_inline]] std::uint64_t hash() const {
    constexpr std::uint64_t kMixer = 0x9e3779b97f4a7c15;
    return ((site + comm + track) * kMixer + peer_and_tag + (std::uint64_t{1} * phase << 16)) *
           kMixer;
  }
};

[[gnu::always_inline]] inline RouteKey key_of(const Track& thread, const wire::RecordHeader& header,
                                              std::uint64_t site, const Envelope& envelope) {
  return {site,
          envelope.comm,
          std::uint64_t{static_cast<std::uint32_t>(envelope.tag)} << 32 |
              static_cast<std::uint32_t>(envelope.peer),
          header.value,
          static_cast<std::uint16_t>(header.flags << 8 | header.kind),
          thread.phase(),
          thread.index()};
}

class MpiDecoder;

struct KnownRoute : Route {
  // Does what is left to do for a sound record of this route.
  using Action = void (*)(MpiDecoder& decoder, const Route& route, const std::byte* record,
                          std::int64_t start_ns, std::int64_t end_ns, std::size_t bytes);

  RouteKey key;
  Action action = nullptr;
  // Programs loop, so the two routes that have followed it lately are tried first. They have the
  // same track and phase.
  KnownRoute* next = nullptr;
  KnownRoute* other_next = nullptr;
  std::uint64_t first_word = 0;  // of its last record, which was sound
};

class MpiDecoder final : public Decoder {
 public:
  explicit MpiDecoder(Process& process)
      : process_(process),
        comms_(process),
        requests_(process),
        persistent_(process),
        routes_(process) {
    names_.fill(kNone);
  }

  bool decode(Track& thread, const RingRecord& record) override {
    routes_.refresh();
    const std::uint8_t kind = record.header.kind;
    if (kind <= kReceive || kind == kComplete) return decode_common(thread, record);
    last_route_ = nullptr;
    return decode_other(thread, record);
  }

  void decode_run(Track& thread, RecordRun& run, std::uint8_t first_kind) override {
    for (RingRecord record{}; run.take(record, first_kind);) {
      if (!decode(thread, record)) {
        ++run.refused;
      } else if (last_route_ != nullptr) {
        follow_routes(run);
      }
    }
  }

  void thread_ended(Track& thread, std::span<const std::byte> unfinished_calls,
                    std::int64_t end_ns) override {
    ThreadState state{};
    if (unfinished_calls.size() < sizeof(state)) return;
    std::memcpy(&state, unfinished_calls.data(), sizeof(state));
    std::int64_t free_from_ns = std::min(process_.row().start_ns, end_ns);
    const auto time_of = [&](std::uint64_t ticks) {
      return std::clamp(process_.to_ns(ticks), free_from_ns, end_ns);
    };
    if (state.polls_position != 0) {
      free_from_ns = time_of(state.polls_start_ticks);
      for (std::uint32_t function = 0; function < kMaxPollFunctions; ++function) {
        const PollTotal total = {function, state.polls[function].calls,
                                 state.polls[function].ticks};
        emit_polls(thread, total, state.polls_start_ticks, free_from_ns, end_ns);
      }
    }
    poll_phases_.erase(&thread);
    if (state.mode > ThreadState::kPolling) {
      emit_unfinished(thread, state, time_of(state.start_ticks), end_ns);
    } else if (state.mode != ThreadState::kNewThread &&
               process_.recording().catalog().tracks[thread.index()].id == process_.row().pid) {
      last_probe_ = probe_of(thread, state, time_of(state.start_ticks));
    }
  }

  void process_ended(std::int64_t /*end_ns*/) override {
    routes_.clear();
    requests_.finish();
    if (last_probe_ && !process_.has_called("MPI_Finalize")) process_.add_pending(*last_probe_);
  }

 private:
  int name_of(std::uint32_t function) {
    const int name = function < kMaxFunctions ? names_[function] : kNone;
    return name != kNone ? name : add_name(function);
  }

  [[gnu::cold]] int add_name(std::uint32_t function) {
    if (function >= functions_.size()) return kNone;
    names_[function] = process_.recording().name(spool::make_name("mpi", functions_[function]));
    return names_[function];
  }

  // Takes records for as long as each is of a route that has followed the last one before.
  [[gnu::noinline, gnu::flatten]] void follow_routes(RecordRun& run) {
    const std::byte* place = run.place;
    KnownRoute* route = last_route_;
    while (run.end - place >= static_cast<std::ptrdiff_t>(sizeof(RequestRecord))) {
      if (is_of(place, route->next)) [[likely]] {
        route = route->next;
      } else if (is_of(place, route->other_next)) {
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

  static bool is_of(const std::byte* record, const KnownRoute* route) {
    if (route == nullptr || word_at(record) != route->first_word) return false;
    const RouteKey& key = route->key;
    if (static_cast<std::uint8_t>(route->first_word) == kComplete)
      return word_at(record + offsetof(ListRecord, site)) == key.site;
    const std::byte* envelope = record + offsetof(CallRecord, envelope);
    return word_at(record + offsetof(CallRecord, site)) == key.site &&
           word_at(envelope) == key.comm &&
           word_at(envelope + offsetof(Envelope, peer)) == key.peer_and_tag;
  }

  void act(const KnownRoute& route, const std::byte* record, std::size_t bytes,
           std::int64_t end_ns) {
    const std::uint64_t start_ticks = word_at(record + offsetof(ListRecord, start_ticks));
    const std::int64_t start_ns = std::min(process_.to_ns(start_ticks), end_ns);
    count_time(start_ns, end_ns - start_ns);
    route.action(*this, route, record, start_ns, end_ns, bytes);
  }

  bool decode_common(const Track& thread, const RingRecord& record) {
    CallRecord call{};
    if (ListRecord list; record.header.kind == kComplete) {
      if (!record.read(list)) return false;
      call.site = list.site;
    } else if (!record.read(call) || ((record.header.flags & (kNonblocking | kPersistent)) != 0 &&
                                      record.bytes.size() < sizeof(RequestRecord))) {
      return false;
    }
    KnownRoute* route = route_of(key_of(thread, record.header, call.site, call.envelope));
    if (route == nullptr) return false;
    std::memcpy(&route->first_word, &record.header, sizeof route->first_word);
    KnownRoute* last = std::exchange(last_route_, route);
    if (last != nullptr && last->next != route && last->key.phase == route->key.phase &&
        last->key.track == route->key.track)
      last->other_next = std::exchange(last->next, route);
    act(*route, record.bytes.data(), record.bytes.size(), record.time_ns);
    return true;
  }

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

  template <Effect kEffect>
  [[gnu::flatten]] static void take_effect(MpiDecoder& self, const Route& route,
                                           const std::byte* record, std::int64_t start_ns,
                                           std::int64_t end_ns, std::size_t bytes) {
    Occurrence it{start_ns, end_ns - start_ns};
    if constexpr (kEffect == Effect::kComplete) {
      const std::uint64_t start_ticks = word_at(record + offsetof(ListRecord, start_ticks));
      for (std::size_t at = sizeof(ListRecord); at + sizeof(Completion) <= bytes;
           at += sizeof(Completion)) {
        // Word by word, since a copy of the whole would be read back in pieces, which stalls.
        const auto size =
            static_cast<std::int64_t>(word_at(record + at + offsetof(Completion, bytes)));
        const std::uint64_t envelope = word_at(record + at + offsetof(Completion, source));
        self.requests_.complete(
            {word_at(record + at), size < kMaxBytes ? size : kNone,
             static_cast<std::int32_t>(envelope), static_cast<std::int32_t>(envelope >> 32)},
            start_ticks, end_ns);
      }
      if ((route.series.common.flags & spool::kMessageOnly) == 0)
        self.process_.emit(route.series, it);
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
    if constexpr (kEffect == Effect::kPlain) self.process_.emit(route.series, it);
    if constexpr (kEffect == Effect::kCollective)
      self.process_.emit<spool::Numbering::kCollective>(route.series, it);
    if constexpr (kEffect == Effect::kSend) self.requests_.send(route, it);
    if constexpr (kEffect == Effect::kReceive) self.requests_.receive(route, it);
    if constexpr (kEffect == Effect::kPost || kEffect == Effect::kPostCollective)
      self.requests_.post(route, it, handle());
    if constexpr (kEffect == Effect::kPostReceive) self.requests_.post_receive(route, it, handle());
    if constexpr (kEffect == Effect::kDefine) self.define(route, it, handle());
  }

  [[gnu::noinline]] void define(const Route& route, Occurrence it, Handle handle) {
    const auto kind = static_cast<Kind>(static_cast<const KnownRoute&>(route).key.kind_and_flags);
    if (is_numbered(route, kind)) it.sequence = route.comm->next_sequence();
    persistent_.define(it.of(route.series.common), kind, route.comm, handle);
  }

  [[nodiscard]] bool is_numbered(const Route& route, Kind kind) const {
    return kind == kCollective && route.comm != nullptr && !process_.has_gap();
  }

  [[nodiscard]] KnownRoute::Action action_of(const Route& route, Kind kind,
                                             std::uint8_t flags) const {
    if (kind == kComplete) return take_effect<Effect::kComplete>;
    if ((flags & kPersistent) != 0) return take_effect<Effect::kDefine>;
    if ((flags & kNonblocking) != 0) {
      if (kind == kReceive) return take_effect<Effect::kPostReceive>;
      return is_numbered(route, kind) ? take_effect<Effect::kPostCollective>
                                      : take_effect<Effect::kPost>;
    }
    if (route.series.common.role == spool::MessageRole::kSend) return take_effect<Effect::kSend>;
    if (route.channel != nullptr) return take_effect<Effect::kReceive>;
    return is_numbered(route, kind) ? take_effect<Effect::kCollective>
                                    : take_effect<Effect::kPlain>;
  }

  [[gnu::always_inline]] Occurrence occurrence(const RingRecord& record,
                                               std::uint64_t start_ticks) {
    const std::int64_t start_ns = std::min(process_.to_ns(start_ticks), record.time_ns);
    count_time(start_ns, record.time_ns - start_ns);
    return {start_ns, record.time_ns - start_ns};
  }

  [[gnu::always_inline]] void count_time(std::int64_t start_ns, std::int64_t duration_ns) {
    Process::MpiStopwatch& stopwatch = process_.mpi_stopwatch();
    if (start_ns >= stopwatch.since_ns) [[unlikely]] {
      Process::add(stopwatch.total_ns, duration_ns);
    }
  }

  // Fills in what every call has, but for its times. False if it names no function.
  bool describe(Event& event, const RouteKey& key) {
    event.track = key.track;
    event.name = name_of(key.function);
    event.phase = key.phase;
    event.flags = (key.kind_and_flags >> 8 & kPartOfCall) != 0 ? spool::kMessageOnly : 0;
    event.set_site(process_.site(key.site));
    return event.name != kNone;
  }

  [[nodiscard]] KnownRoute* known_route(const RouteKey& key) const {
    return routes_.find(key.hash(), [&](const KnownRoute& known) { return known.key == key; });
  }

  // nullptr if the call names no function.
  KnownRoute* route_of(const RouteKey& key) {
    if (KnownRoute* route = known_route(key)) return route;
    Event common;
    if (!describe(common, key)) return nullptr;
    Comm* comm = address(common, {key.comm, static_cast<std::int32_t>(key.peer_and_tag),
                                  static_cast<std::int32_t>(key.peer_and_tag >> 32)});
    const auto kind = static_cast<Kind>(key.kind_and_flags);
    const auto flags = static_cast<std::uint8_t>(key.kind_and_flags >> 8);
    // Making a persistent request moves nothing.
    Route route = requests_.route(common, (flags & kPersistent) != 0 ? kPlain : kind, comm);
    const KnownRoute::Action action = action_of(route, kind, flags);
    return &routes_.add(key.hash(), {std::move(route), key, action});
  }

  Comm* address(Event& event, const Envelope& envelope) {
    Comm* comm = comms_.find(envelope.comm);
    event.tag = std::max(envelope.tag, kAny);
    if (comm != nullptr) [[likely]] {
      event.comm = comm->row();
      event.peer = comm->peer(envelope.peer);
    } else if (envelope.peer < 0) {
      event.peer = std::max(envelope.peer, kProcNull);
    } else {
      comms_.note_unknown();
    }
    return comm;
  }

  [[gnu::noinline]] bool decode_other(const Track& thread, const RingRecord& record) {
    switch (record.header.kind) {
      case kMatch:
      case kMatchedReceive:
      case kCancel:
      case kFreeRequest:
        return decode_request_call(thread, record);
      case kStart:
        return decode_starts(thread, record);
      case kPollsBegan:
        poll_phases_[&thread] = thread.phase();
        return true;
      case kPolls:
        return decode_polls(thread, record);
      default:
        return decode_definition(record);
    }
  }

  // The row of a call that starts one request is that request's.
  bool decode_starts(const Track& thread, const RingRecord& record) {
    ListRecord list;
    if (!record.read(list) || name_of(record.header.value) == kNone) return false;
    const Occurrence call = occurrence(record, list.start_ticks);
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
    if (!has_row)
      process_.emit(route_of(key_of(thread, record.header, list.site, {}))->series, call);
    return true;
  }

  // Its communicator's handle may be gone, so the key has the Comm, and a kind that no call's has.
  const Route& route_of_start(const Track& thread, wire::RecordHeader header, std::uint64_t site,
                              const PersistentRequests::Definition& definition) {
    header.kind = definition.kind - wire::kFirstMpiKind;
    Comm* const comm = definition.comm.get();
    const RouteKey key =
        key_of(thread, header, site,
               {reinterpret_cast<std::uint64_t>(comm), definition.peer, definition.tag});
    if (const Route* route = known_route(key)) return *route;
    Event common{.peer = definition.peer,
                 .tag = definition.tag,
                 .comm = comm != nullptr ? comm->row() : kNone};
    describe(common, key);
    return routes_.add(key.hash(), {requests_.route(common, definition.kind, comm), key});
  }

  bool decode_request_call(const Track& thread, const RingRecord& record) {
    RequestRecord fields{};
    Event event;
    const std::uint8_t kind = record.header.kind;
    const bool has_request = kind != kMatchedReceive || (record.header.flags & kNonblocking) != 0;
    if (!(has_request ? record.read(fields) : record.read(fields.call)) ||
        !describe(event, key_of(thread, record.header, fields.call.site, {}))) {
      return false;
    }
    event = occurrence(record, fields.call.start_ticks).of(event);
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

  bool decode_polls(const Track& thread, const RingRecord& record) {
    ListRecord list;
    if (!record.read(list) || functions_.empty()) return false;
    std::int64_t from_ns = std::min(process_.to_ns(list.start_ticks), record.time_ns);
    for_each_item<PollTotal>(record.tail<ListRecord>(), [&](const PollTotal& total) {
      emit_polls(thread, total, list.start_ticks, from_ns, record.time_ns);
    });
    return true;
  }

  // Functions that were polled in turn get rows one after another, so that none overlap.
  void emit_polls(const Track& thread, const PollTotal& total, std::uint64_t start_ticks,
                  std::int64_t& from_ns, std::int64_t end_ns) {
    const int calls = static_cast<int>(total.calls);
    const int name = calls > 0 ? name_of(total.function) : kNone;
    std::int64_t room_ns = 0;
    std::int64_t inside_ns = 0;
    if (name == kNone || __builtin_sub_overflow(end_ns, from_ns, &room_ns)) return;
    __builtin_sub_overflow(process_.to_ns(start_ticks + total.ticks), process_.to_ns(start_ticks),
                           &inside_ns);
    const auto phase = poll_phases_.find(&thread);
    const Event event = {.start_ns = from_ns,
                         .duration_ns = std::clamp<std::int64_t>(inside_ns, 0, room_ns),
                         .track = thread.index(),
                         .name = name,
                         .phase = phase != poll_phases_.end() ? phase->second : thread.phase(),
                         .calls = calls};
    count_time(event.start_ns, event.duration_ns);
    process_.emit(event);
    from_ns += event.duration_ns;
  }

  void emit_unfinished(const Track& thread, const ThreadState& state, std::int64_t start_ns,
                       std::int64_t end_ns) {
    Event event = {.start_ns = start_ns,
                   .duration_ns = end_ns - start_ns,
                   .track = thread.index(),
                   .name = name_of(state.function),
                   .phase = thread.phase(),
                   .flags = spool::kUnfinished};
    if (event.name == kNone) return;
    address(event, state.envelope);
    event.set_site(process_.site(state.site));
    process_.emit(event);
    if (functions_[state.function] == "MPI_Abort") return;
    const Event* awaited = requests_.event_of({state.request, state.start_ticks});
    const Event& about = awaited != nullptr ? *awaited : event;
    process_.add_pending({.name = event.name,
                          .peer = about.peer,
                          .tag = about.tag,
                          .comm = about.comm,
                          .posted_ns = start_ns,
                          .track = thread.index(),
                          .site = event.site()});
  }

  // The rows of failed polls have no envelope, and a probe has no request that would give it.
  std::optional<PendingRow> probe_of(const Track& thread, const ThreadState& state,
                                     std::int64_t start_ns) {
    if (state.function >= functions_.size() || !functions_[state.function].ends_with("probe"))
      return std::nullopt;
    Event event;
    address(event, state.envelope);
    return PendingRow{
        kNone,          name_of(state.function),  event.peer, event.tag, event.comm, start_ns,
        thread.index(), process_.site(state.site)};
  }

  bool decode_definition(const RingRecord& record) {
    const int value = static_cast<int>(record.header.value);
    switch (record.header.kind) {
      case kFunctionNames:
        return set_functions(record.text<MarkRecord>());
      case kPcontrol:
        if (value == 0 || value == 1) process_.window().set_pcontrol(value == 1, record.time_ns);
        return true;
      case kAbort:
        process_.set_aborted(value, record.time_ns);
        return true;
      case kWorld:
        return decode_world(record);
      case kNewComm:
      case kAlias:
        return decode_new_handle(record);
      default:
        return decode_handle(record);
    }
  }

  // Threads that make their first calls together may each send the list.
  bool set_functions(std::string_view names) {
    if (!functions_.empty()) return true;
    for (std::size_t end = 0; (end = names.find(' ')) != std::string_view::npos;
         names.remove_prefix(end + 1)) {
      if (functions_.size() == kMaxFunctions) return false;
      functions_.push_back("MPI_" + std::string(names.substr(0, end)));
    }
    return true;
  }

  bool decode_world(const RingRecord& record) {
    WorldRecord world;
    if (!record.read(world)) return false;
    const std::string_view tail = record.tail<WorldRecord>();
    const std::size_t zero = tail.find('\0');
    routes_.clear();
    if (zero == std::string_view::npos || !comms_.set_world(world, tail.substr(0, zero))) {
      return false;
    }
    process_.recording().set_version("application_mpi", short_version(tail.substr(zero + 1)));
    return true;
  }

  bool decode_new_handle(const RingRecord& record) {
    NewCommRecord fields;
    if (!record.read(fields) || record.header.value >= functions_.size()) return false;
    routes_.clear();
    if (record.header.kind == kNewComm) {
      return comms_.create(fields, functions_[record.header.value]);
    }
    comms_.alias(fields);
    return true;
  }

  bool decode_handle(const RingRecord& record) {
    HandleRecord fields;
    if (!record.read(fields)) return false;
    bool is_sound = true;
    if (record.header.kind == kMembers) {
      for_each_item<RankRun>(record.tail<HandleRecord>(), [&](const RankRun& run) {
        is_sound = is_sound && comms_.add_members(fields.handle, run);
      });
    } else if (record.header.kind == kCommName) {
      comms_.set_name(fields.handle, record.text<HandleRecord>());
    } else if (record.header.kind == kFreeHandle) {
      routes_.clear();
      comms_.free(fields.handle, fields.start_ticks);
    } else {
      is_sound = false;
    }
    return is_sound;
  }

  Process& process_;
  std::vector<std::string> functions_;
  std::array<int, kMaxFunctions> names_{};  // only the functions that are called get one
  Comms comms_;
  Requests requests_;
  PersistentRequests persistent_;
  SeriesCache<KnownRoute> routes_;
  KnownRoute* last_route_ = nullptr;
  std::unordered_map<const Track*, int> poll_phases_;
  std::optional<PendingRow> last_probe_;
};

}  // namespace
}  // namespace rankscope::drain::mpi

std::unique_ptr<rankscope::drain::Decoder> rankscope::drain::make_mpi_decoder(Process& process) {
  return std::make_unique<mpi::MpiDecoder>(process);
}
