// What every source in the recorder uses. This code lives in the application: it needs libc alone,
// never throws, exits or changes errno, and keeps no state that a static destructor would end.
#pragma once

#include <cstring>
#include <string_view>

#include "runtime/wire/layout.hpp"

#define RANKSCOPE_EXPORT extern "C" __attribute__((visibility("default")))

namespace rankscope::recorder {

// Whether the user asked for this source. False outside a profiled step.
bool tracing(wire::Source source);

// Changes in a forked child, whose records go to a process of its own: whatever the parent defined
// for the agent, such as names, must then be defined again. Never 0.
extern std::uint32_t fork_generation;

extern bool ticks_are_cycles;

// Valid once this_thread() has given a thread.
inline std::uint64_t now_ticks() { return wire::read_ticks(ticks_are_cycles); }

// Events that a source could not record. They make the profile partial.
void count_lost(std::uint64_t events);

// A line for the profile's notes. The agent folds repeats.
void note(NoteCode code, std::string_view text);

// What the CUDA source wants to hear from the others. Each is null unless it does.
struct GpuListener {
  std::atomic<void (*)(std::string_view name)> range_opened = nullptr;
  std::atomic<void (*)()> pcontrol_started = nullptr;
  std::atomic<void (*)(const char* name)> cupti_looked_up = nullptr;
};
extern constinit GpuListener gpu_listener;

// One thread's end of its ring.
class Thread {
 public:
  // Room for a record, or nullptr when it must be dropped, which is then counted. `bytes` is a
  // multiple of 8 and at most kMaxRecordBytes. Call nothing that records before commit().
  std::byte* reserve(std::size_t bytes) {
    if (cursor_ + bytes <= limit_) [[likely]] {
      return cursor_;
    }
    return next_chunk();
  }

  void commit(std::size_t bytes) {
    cursor_ += bytes;
    ring_->head.store(reinterpret_cast<std::uintptr_t>(cursor_) - origin_,
                      std::memory_order_release);
  }

  // Appends a struct that begins with `header`, and fills in header.bytes.
  template <typename Record>
  [[gnu::always_inline]] void append(const Record& record) {
    static_assert(sizeof(Record) % 8 == 0);
    std::byte* place = reserve(sizeof(Record));
    if (place == nullptr) return;
    *reinterpret_cast<Record*>(place) = record;
    reinterpret_cast<wire::RecordHeader*>(place)->bytes = sizeof(Record);
    commit(sizeof(Record));
  }

  // The same with a tail, which is cut to fit kMaxRecordBytes and padded with zeros.
  template <typename Record>
  [[gnu::always_inline]] void append(const Record& record, std::string_view tail) {
    static_assert(sizeof(Record) % 8 == 0);
    constexpr std::size_t kRoom = wire::kMaxRecordBytes - sizeof(Record);
    const std::size_t length = tail.size() < kRoom ? tail.size() : kRoom;
    const std::size_t bytes = sizeof(Record) + ((length + 7) & ~std::size_t{7});
    std::byte* place = reserve(bytes);
    if (place == nullptr) return;
    std::memset(place + bytes - 8, 0, 8);
    *reinterpret_cast<Record*>(place) = record;
    reinterpret_cast<wire::RecordHeader*>(place)->bytes = static_cast<std::uint16_t>(bytes);
    if (length != 0) std::memcpy(place + sizeof(Record), tail.data(), length);
    commit(bytes);
  }

  [[nodiscard]] std::byte* unfinished_calls() const { return ring_->unfinished_calls; }
  [[nodiscard]] bool attached() const { return ring_ != nullptr; }

  bool attach();
  void detach();
  void forget_ring();

 private:
  std::byte* next_chunk();
  void open_ring();
  void enter_chunk(std::uint64_t position);
  bool grow();
  [[nodiscard]] std::uint64_t agents_heartbeat() const;
  bool wait_for_tail(std::uint64_t position);
  [[nodiscard]] std::byte* data() const;

  std::byte* cursor_ = nullptr;
  std::byte* limit_ = nullptr;
  std::uintptr_t origin_ = 0;  // cursor_ less the position that it stands for
  wire::RingHeader* ring_ = nullptr;
  std::uint64_t dead_heartbeat_ = 0;  // one more than the heartbeat at which waiting was given up
  std::uint32_t number_ = 0;
  std::uint32_t allocated_bytes_ = 0;
  bool refused_ = false;
};

extern constinit thread_local Thread current_thread __attribute__((tls_model("initial-exec")));

// The calling thread, attached on first use. Ask once per event: where there is no ring to be had,
// the answer is nullptr and one event is counted as lost.
inline Thread* this_thread() {
  Thread* thread = &current_thread;
  if (thread->attached()) [[likely]] {
    return thread;
  }
  return thread->attach() ? thread : nullptr;
}

}  // namespace rankscope::recorder
