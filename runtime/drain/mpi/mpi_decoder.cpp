#include "runtime/drain/decoder.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>

#include "runtime/drain/mpi/calls.hpp"

namespace rankscope::drain::mpi {
namespace {

using namespace wire::mpi;
using spool::Event;

// "MPICH Version:\t4.0.2\n..." and "Open MPI v4.1.4, package: ..." go on for many lines.
std::string short_version(std::string_view text) {
  std::string version(text.substr(0, text.find_first_of(std::string_view("\n,\0", 3))));
  std::ranges::replace(version, '\t', ' ');
  return version;
}

class MpiDecoder final : public Decoder {
 public:
  explicit MpiDecoder(Process& process) : process_(process), calls_(process) {}

  bool decode(Track& thread, const RingRecord& record) override {
    switch (record.header.kind) {
      case kPollsBegan:
        poll_phases_[&thread] = thread.phase();
        return true;
      case kPolls:
        return decode_polls(thread, record);
      default:
        return Calls::takes(record) ? calls_.decode(thread, record) : decode_definition(record);
    }
  }

  void decode_run(Track& thread, RecordRun& run, std::uint8_t first_kind) override {
    for (RingRecord record{}; run.take(record, first_kind);) {
      if (!decode(thread, record)) {
        ++run.refused;
      } else if (Calls::takes(record)) {
        calls_.decode_repeats(run);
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
    calls_.finish();
    if (last_probe_ && !process_.has_called("MPI_Finalize")) process_.add_pending(*last_probe_);
  }

 private:
  bool decode_polls(const Track& thread, const RingRecord& record) {
    ListRecord list;
    if (!record.read(list) || calls_.functions().empty()) return false;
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
    const int name = calls > 0 ? calls_.name_of(total.function) : kNone;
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
    calls_.count_time(event.start_ns, event.duration_ns);
    process_.emit(event);
    from_ns += event.duration_ns;
  }

  void emit_unfinished(const Track& thread, const ThreadState& state, std::int64_t start_ns,
                       std::int64_t end_ns) {
    Event event = {.start_ns = start_ns,
                   .duration_ns = end_ns - start_ns,
                   .track = thread.index(),
                   .name = calls_.name_of(state.function),
                   .phase = thread.phase(),
                   .flags = spool::kUnfinished};
    if (event.name == kNone) return;
    calls_.address(event, state.envelope);
    event.set_site(process_.site(state.site));
    process_.emit(event);
    if (calls_.functions()[state.function] == "MPI_Abort") return;
    const Event* awaited = calls_.event_of({state.request, state.start_ticks});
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
    if (state.function >= calls_.functions().size() ||
        !calls_.functions()[state.function].ends_with("probe"))
      return std::nullopt;
    Event event;
    calls_.address(event, state.envelope);
    return PendingRow{
        kNone,          calls_.name_of(state.function), event.peer, event.tag, event.comm, start_ns,
        thread.index(), process_.site(state.site)};
  }

  bool decode_definition(const RingRecord& record) {
    const int value = static_cast<int>(record.header.value);
    switch (record.header.kind) {
      case kFunctionNames:
        return calls_.set_functions(record.text<MarkRecord>());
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

  bool decode_world(const RingRecord& record) {
    WorldRecord world;
    if (!record.read(world)) return false;
    const std::string_view tail = record.tail<WorldRecord>();
    const std::size_t zero = tail.find('\0');
    if (zero == std::string_view::npos ||
        !calls_.change_comms().set_world(world, tail.substr(0, zero))) {
      return false;
    }
    process_.recording().set_version("application_mpi", short_version(tail.substr(zero + 1)));
    return true;
  }

  bool decode_new_handle(const RingRecord& record) {
    NewCommRecord fields;
    if (!record.read(fields) || record.header.value >= calls_.functions().size()) return false;
    if (record.header.kind == kNewComm) {
      return calls_.change_comms().create(fields, calls_.functions()[record.header.value]);
    }
    calls_.change_comms().alias(fields);
    return true;
  }

  bool decode_handle(const RingRecord& record) {
    HandleRecord fields;
    if (!record.read(fields)) return false;
    bool is_sound = true;
    if (record.header.kind == kMembers) {
      for_each_item<RankRun>(record.tail<HandleRecord>(), [&](const RankRun& run) {
        is_sound = is_sound && calls_.change_comms().add_members(fields.handle, run);
      });
    } else if (record.header.kind == kCommName) {
      calls_.change_comms().set_name(fields.handle, record.text<HandleRecord>());
    } else if (record.header.kind == kFreeHandle) {
      calls_.change_comms().free(fields.handle, fields.start_ticks);
    } else {
      is_sound = false;
    }
    return is_sound;
  }

  Process& process_;
  Calls calls_;
  std::unordered_map<const Track*, int> poll_phases_;
  std::optional<PendingRow> last_probe_;
};

}  // namespace
}  // namespace rankscope::drain::mpi

std::unique_ptr<rankscope::drain::Decoder> rankscope::drain::make_mpi_decoder(Process& process) {
  return std::make_unique<mpi::MpiDecoder>(process);
}
