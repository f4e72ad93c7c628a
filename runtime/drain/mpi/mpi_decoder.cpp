#include "runtime/drain/decoder.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/drain/mpi/comms.hpp"
#include "runtime/drain/mpi/persistent_requests.hpp"
#include "runtime/drain/mpi/requests.hpp"

namespace rankscope::drain::mpi {
namespace {

using namespace wire::mpi;
using spool::Event;

constexpr std::size_t kMaxFunctions = 2048;
constexpr std::int64_t kMaxBytes = 1LL << 50;

std::int64_t checked_bytes(std::int64_t bytes) {
  return bytes >= 0 && bytes < kMaxBytes ? bytes : kNone;
}

// Calls `use` with a copy of each item in a record's tail.
template <typename Item>
void for_each_item(std::string_view tail, auto use) {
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

class MpiDecoder final : public Decoder {
 public:
  explicit MpiDecoder(Process& process)
      : process_(process), comms_(process), requests_(process), persistent_(process, requests_) {
    names_.fill(kNone);
  }

  // What this jumps to is never inlined, so that common records do not pay for the others' frames.
  bool decode(Track& thread, const RingRecord& record) override {
    const std::uint8_t kind = record.header.kind;
    if (kind == kSend) return decode_call<kSend>(thread, record);
    if (kind == kReceive) return decode_call<kReceive>(thread, record);
    if (kind == kComplete) return decode_completions(thread, record);
    if (kind == kCollective) return decode_call<kCollective>(thread, record);
    if (kind == kPlain) return decode_call<kPlain>(thread, record);
    return decode_other(thread, record);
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

  // Fills in what every call has. False if it names no function.
  [[gnu::always_inline]] bool begin(Event& event, const Track& thread, const RingRecord& record,
                                    const auto& fields) {
    event.start_ns = std::min(process_.to_ns(fields.start_ticks), record.time_ns);
    event.duration_ns = record.time_ns - event.start_ns;
    count_time(event);
    event.track = thread.index();
    event.name = name_of(record.header.value);
    event.phase = thread.phase();
    event.flags = (record.header.flags & kPartOfCall) != 0 ? spool::kMessageOnly : 0;
    event.set_site(process_.site(fields.site));
    return event.name != kNone;
  }

  [[gnu::always_inline]] void count_time(const Event& event) {
    Process::MpiStopwatch& stopwatch = process_.mpi_stopwatch();
    if (event.start_ns >= stopwatch.since_ns)
      __builtin_add_overflow(stopwatch.total_ns, event.duration_ns, &stopwatch.total_ns);
  }

  [[gnu::always_inline]] Comm* address(Event& event, const Envelope& envelope) {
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

  template <Kind kKind>
  [[gnu::noinline]] bool decode_call(const Track& thread, const RingRecord& record) {
    CallRecord call;
    Event event;
    if (!record.read(call) || !begin(event, thread, record, call)) return false;
    Comm* comm = address(event, call.envelope);
    event.bytes = checked_bytes(call.bytes);
    if (kKind == kCollective && comm != nullptr && !process_.has_gap()) {
      event.sequence = comm->next_sequence();
    }

    if ((record.header.flags & (kNonblocking | kPersistent)) != 0) {
      RequestRecord fields;
      if (!record.read(fields)) return false;
      const Handle handle = {fields.request, record.header.ticks};
      if ((record.header.flags & kPersistent) != 0) {
        persistent_.define(event, kKind, comm, handle);
      } else {
        requests_.post(event, kKind, comm, handle);
      }
    } else if (kKind == kSend) {
      requests_.send(event, comm);
    } else if (kKind == kReceive) {
      requests_.receive(event, comm);
    } else {
      process_.emit(event);
    }
    return true;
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
    Event call;
    if (!record.read(list) || !begin(call, thread, record, list)) return false;
    const std::string_view tail = record.tail<ListRecord>();
    const bool is_single = tail.size() == sizeof(Started);
    bool has_row = (call.flags & spool::kMessageOnly) != 0;
    for_each_item<Started>(tail, [&](const Started& started) {
      Event event = call;
      if (!is_single) event.flags |= spool::kMessageOnly;
      if (persistent_.start(event, started, record.header.ticks) && is_single) has_row = true;
    });
    if (!has_row) process_.emit(call);
    return true;
  }

  [[gnu::noinline]] bool decode_completions(const Track& thread, const RingRecord& record) {
    ListRecord list;
    Event event;
    if (!record.read(list) || !begin(event, thread, record, list)) return false;
    for_each_item<Completion>(record.tail<ListRecord>(), [&](Completion completion) {
      if (completion.bytes >= kMaxBytes) completion.bytes = kNone;
      requests_.complete(completion, list.start_ticks, record.time_ns);
    });
    if ((event.flags & spool::kMessageOnly) == 0) process_.emit(event);
    return true;
  }

  bool decode_request_call(const Track& thread, const RingRecord& record) {
    RequestRecord fields{};
    Event event;
    const std::uint8_t kind = record.header.kind;
    const bool has_request = kind != kMatchedReceive || (record.header.flags & kNonblocking) != 0;
    if (!(has_request ? record.read(fields) : record.read(fields.call)) ||
        !begin(event, thread, record, fields.call)) {
      return false;
    }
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
      requests_.post_receive(event, comm, made);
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
    count_time(event);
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
    if (zero == std::string_view::npos || !comms_.set_world(world, tail.substr(0, zero))) {
      return false;
    }
    process_.recording().set_version("application_mpi", short_version(tail.substr(zero + 1)));
    return true;
  }

  bool decode_new_handle(const RingRecord& record) {
    NewCommRecord fields;
    if (!record.read(fields) || record.header.value >= functions_.size()) return false;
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
  std::unordered_map<const Track*, int> poll_phases_;
  std::optional<PendingRow> last_probe_;
};

}  // namespace
}  // namespace rankscope::drain::mpi

std::unique_ptr<rankscope::drain::Decoder> rankscope::drain::make_mpi_decoder(Process& process) {
  return std::make_unique<mpi::MpiDecoder>(process);
}
