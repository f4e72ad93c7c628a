// Times one MPI call and writes its records. Nothing here depends on the MPI's ABI.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "runtime/recorder/mpi/bindings.hpp"
#include "runtime/recorder/mpi/dispatch.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/wire/mpi_records.hpp"

namespace rankscope::recorder::mpi {

using namespace wire::mpi;

static_assert(RANKSCOPE_MPI_POLL_COUNT <= kMaxPollFunctions);

inline ThreadState& thread_state() {
  return *reinterpret_cast<ThreadState*>(current_thread.unfinished_calls());
}

// now_ticks(), with only the cycle counter inlined.
std::uint64_t read_clock();
[[gnu::always_inline]] inline std::uint64_t call_ticks() {
  if (ticks_are_cycles) [[likely]] {
    return wire::read_ticks(true);
  }
  return read_clock();
}

// Writes out the unsuccessful polls so far.
void record_polls(ThreadState& state, std::uint64_t end_ticks);

// In order: enter(), begin(), the MPI call, stop(), any records, leave().
class Call {
 public:
  template <typename Function>
  [[nodiscard]] Function next() const {
    return reinterpret_cast<Function>(__atomic_load_n(&next_definitions[entry_], __ATOMIC_RELAXED));
  }

  // False for a call that is not to be recorded, such as one made inside another.
  [[gnu::always_inline]] bool enter(void* frame) { return enter(frame, is_in(ThreadState::kIdle)); }

  [[gnu::always_inline]] void begin(const Envelope& envelope = {}, std::uint64_t request = 0) {
    state_->start_ticks = call_ticks();
    state_->function = function_of(entry_);
    state_->envelope = envelope;
    state_->request = request;
    state_->site = state_->return_address = return_address_in(frame_);
    if (is_profiling_entry(entry_) || unbound_frame != 0 ||
        has_met_binding.load(std::memory_order_relaxed)) [[unlikely]] {
      state_->site = site_beyond_binding(frame_);
    }
    set_mode(frame_);
  }

  [[gnu::always_inline]] void stop() { end_ticks_ = call_ticks(); }

  // Comes last, so that a thread killed at any point shows either the call's record or the call.
  [[gnu::always_inline]] int leave(int result) {
    set_mode(ThreadState::kIdle);
    return result;
  }

  [[nodiscard]] std::uint64_t start_ticks() const { return state_->start_ticks; }

  [[nodiscard]] wire::RecordHeader header(Kind kind, std::uint8_t flags = 0) const {
    return {.kind = kind, .flags = flags, .value = function_of(entry_), .ticks = end_ticks_};
  }

  // `request` is written if the kind or the flags call for one.
  [[gnu::always_inline]] void record(Kind kind, const Envelope& envelope,
                                     std::int64_t bytes = kNone, std::uint8_t flags = 0,
                                     std::uint64_t request = 0) const {
    wire::RecordHeader front = header(kind, flags);
    const bool has_request = (flags & (kNonblocking | kPersistent)) != 0 || kind == kMatch ||
                             kind == kCancel || kind == kFreeRequest;
    front.bytes = has_request ? sizeof(RequestRecord) : sizeof(CallRecord);
    write(front, envelope, bytes, request);
  }

  // Writes item(0) to item(count - 1), in as many ListRecords as they need.
  template <typename MakeItem>
  [[gnu::always_inline]] void record_list(Kind kind, int count, MakeItem item) {
    using Item = decltype(item(0));
    constexpr int kMaxItems = (wire::kMaxRecordBytes - sizeof(ListRecord)) / sizeof(Item);
    int done = 0;
    do {
      const int items = count - done < kMaxItems ? count - done : kMaxItems;
      const std::size_t bytes = sizeof(ListRecord) + items * sizeof(Item);
      std::byte* place = current_thread.reserve(bytes);
      if (place == nullptr) return;
      auto* list = reinterpret_cast<ListRecord*>(place);
      *list = {header(kind, done == 0 ? 0 : kPartOfCall), start_ticks(), state_->site};
      list->header.bytes = bytes;
      for (int at = 0; at < items; ++at) reinterpret_cast<Item*>(list + 1)[at] = item(done + at);
      current_thread.commit(bytes);
      done += items;
    } while (done < count);
  }

 protected:
  // Whether the thread has a ring and is in this mode. Otherwise prepare() decides.
  [[gnu::always_inline]] bool is_in(ThreadState::Mode mode) {
    return current_thread.attached() && thread_state().mode == mode;
  }

  [[gnu::always_inline]] bool enter(void* frame, bool is_ready) {
    frame_ = reinterpret_cast<std::uint64_t>(frame);
    if (!is_ready && !prepare(frame_)) [[unlikely]] {
      return false;
    }
    state_ = &thread_state();
    return true;
  }

  [[gnu::always_inline]] void set_mode(std::uint64_t mode) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    state_->mode = mode;
  }

  [[gnu::always_inline]] static std::uint64_t return_address_in(std::uint64_t frame) {
    return reinterpret_cast<const std::uint64_t*>(frame)[1];
  }

  // What is not inlined into every wrapper is static, so that a Call can live in registers.
  static bool prepare(std::uint64_t frame);
  static bool is_inside_open_call(const ThreadState& state, std::uint64_t frame);
  static void write(wire::RecordHeader header, Envelope envelope, std::int64_t bytes,
                    std::uint64_t request);

  std::uint32_t entry_ = current_entry;
  ThreadState* state_ = nullptr;
  std::uint64_t frame_ = 0;
  std::uint64_t end_ticks_ = 0;
};

// A call that may find nothing. It ends with missed(), or else like any other Call. Its start
// is always read, since the poll that succeeds may be the one that copies a large message.
class Poll : public Call {
 public:
  [[gnu::always_inline]] bool enter(void* frame) {
    const bool continues =
        is_in(ThreadState::kPolling) && thread_state().polls_position == ring_position();
    return Call::enter(frame, continues || is_in(ThreadState::kIdle));
  }

  [[gnu::always_inline]] int missed(int result) {
    ThreadState::Polls& own = polls();
    if (own.untimed_left != 0) [[likely]] {
      --own.untimed_left;
      ++own.calls;
      own.ticks += own.typical_ticks;
      set_mode(ThreadState::kPolling);
    } else {
      add_timed(*state_);
    }
    return result;
  }

  [[gnu::always_inline]] void stop() {
    Call::stop();
    if (state_->polls_position != 0) record_polls(*state_, start_ticks());
  }

 private:
  static std::uint64_t ring_position() {
    return reinterpret_cast<std::uint64_t>(current_thread.reserve(0));
  }
  [[nodiscard]] ThreadState::Polls& polls() const { return state_->polls[function_of(entry_)]; }

  static void add_timed(ThreadState& state);
};

// A record that is not a call, and so is written even from inside one.
void mark(Kind kind, std::uint32_t value, std::string_view tail = {});

// The wrapper of the functions that calls.txt does not describe.
int time_any_function(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

// The calling thread's own memory, kept from call to call. nullptr if there is none to be had.
void* scratch(std::size_t bytes);

}  // namespace rankscope::recorder::mpi
