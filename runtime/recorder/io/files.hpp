// Counts calls by the file that they are on. All of it may run in a signal handler, and none of it
// changes anything in the child of vfork().
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"
#include "runtime/wire/io_page.hpp"
#include "runtime/wire/mpi_records.hpp"

namespace rankscope::recorder::io {

using namespace wire::io;

void start();
void stop();
void forget_after_fork();

constexpr int kMappedDescriptors = 1 << 16;
// A descriptor's mark is its file's number plus kFirstMark, or one of these.
enum Mark : std::uint16_t { kUnknown, kNoFile, kNoRoom, kFirstMark };

extern constinit std::atomic<bool> is_on;
extern constinit std::atomic<std::uint16_t> marks[kMappedDescriptors];
extern constinit Page* page;

// MPI's own use of files is part of its calls.
[[gnu::always_inline]] inline bool is_counting() {
  using wire::mpi::ThreadState;
  return is_on.load(std::memory_order_relaxed) && !is_in_recorder &&
         (!current_thread.attached() ||
          reinterpret_cast<ThreadState*>(current_thread.unfinished_calls())->mode <=
              ThreadState::kPolling);
}

File* look_up(int descriptor);

// Null for a call that is not to be counted.
[[gnu::always_inline]] inline File* file_of(int descriptor) {
  if (descriptor < 0 || !is_counting()) return nullptr;
  const std::uint16_t mark = descriptor < kMappedDescriptors
                                 ? marks[descriptor].load(std::memory_order_acquire)
                                 : std::uint16_t{kUnknown};
  if (mark >= kFirstMark) return &page->files[mark - kFirstMark];
  return mark == kNoFile ? nullptr : look_up(descriptor);
}

// The result of an open, which may have failed.
File* opened(int descriptor);
// Before a descriptor is closed. Pass what it gives to closed() afterwards.
File* release(int descriptor);
void closed(File* file);

[[gnu::always_inline]] inline void count(File& file, Call call, std::int64_t bytes) {
  file.totals[call].calls.fetch_add(1, std::memory_order_relaxed);
  if (bytes > 0) file.totals[call].bytes.fetch_add(bytes, std::memory_order_relaxed);
}

std::int32_t find_thread_id();
extern constinit thread_local std::int32_t own_thread_id __attribute__((tls_model("initial-exec")));

class TimedCall {
 public:
  // `frame` is the hook's own.
  [[gnu::always_inline]] TimedCall(Call call, void* frame)
      : call_(call), frame_(static_cast<const std::uint64_t*>(frame)) {}

  // Shows the call while it lasts, so that a hang is seen.
  [[gnu::always_inline]] void show(File& file) const {
    file.start_ticks.store(start_ticks_, std::memory_order_relaxed);
    file.frame.store(reinterpret_cast<std::uint64_t>(frame_), std::memory_order_relaxed);
    file.return_address.store(frame_[1], std::memory_order_relaxed);
    file.call.store(call_, std::memory_order_relaxed);
    file.thread_id.store(thread_id_, std::memory_order_release);
  }

  [[gnu::always_inline]] void stop() { ticks_ = now_ticks() - start_ticks_; }

  [[gnu::always_inline]] void add_to(File& file, std::int64_t bytes) const {
    constexpr std::uint64_t kAboutLongTicks = 1'000'000;  // The agent knows their exact length.
    if (file.thread_id.load(std::memory_order_relaxed) == thread_id_)
      file.thread_id.store(0, std::memory_order_relaxed);
    count(file, call_, bytes);
    Totals& totals = file.totals[call_];
    totals.ticks.fetch_add(ticks_, std::memory_order_relaxed);
    if (ticks_ > totals.max_ticks.load(std::memory_order_relaxed))
      totals.max_ticks.store(ticks_, std::memory_order_relaxed);
    if (ticks_ >= kAboutLongTicks) [[unlikely]] {
      add_long(file, {start_ticks_, start_ticks_ + ticks_, frame_[1], bytes, thread_id_, 0, call_});
    }
  }

 private:
  static void add_long(const File& file, LongCall call);

  Call call_;
  const std::uint64_t* frame_;
  std::int32_t thread_id_ = own_thread_id != 0 ? own_thread_id : find_thread_id();
  std::uint64_t start_ticks_ = now_ticks();
  std::uint64_t ticks_ = 0;
};

}  // namespace rankscope::recorder::io
