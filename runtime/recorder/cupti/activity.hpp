// CUPTI's buffers, and their translation into our records. CUPTI calls in from any thread, perhaps
// holding a lock of its own, so nothing here takes one.
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/recorder/cupti/library.hpp"
#include "runtime/wire/gpu_records.hpp"

namespace rankscope::recorder::cupti {

// What the buffer callbacks share with the thread that flushes.
struct Activity {
  int pid = 0;  // CUPTI belongs to this process, and not to its forked children
  std::atomic<std::uint32_t> flusher_thread = 0;
  std::atomic<std::size_t> bytes_delivered = 0;
  std::atomic<std::uint64_t> probes_delivered = 0;  // the flusher's calls of cuDriverGetVersion
  std::atomic<std::uint64_t> work_delivered = 0, unfinished_delivered = 0;
  std::atomic<bool> has_dropped = false;
  std::atomic<bool> wants_unfinished = false;  // work without times is passed on, not only counted
};
extern Activity activity;

CUptiResult register_buffer_callbacks();

// Call after the kinds of activity are enabled, which turns every call on.
void disable_trivial_calls();

// Call once per flush period.
void adapt_buffer_size();

void count_dropped_records(CUcontext context, std::uint32_t stream);

// For the kinds of record that are a header alone.
void send(wire::GpuKind kind, std::uint32_t value = 0, std::uint8_t flags = 0);

}  // namespace rankscope::recorder::cupti
