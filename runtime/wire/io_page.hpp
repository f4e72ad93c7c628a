// What a process has done with files. It uses no ring, since I/O is also done in signal handlers,
// where a record could land in the middle of another.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace rankscope::wire::io {

enum Call : std::uint8_t {
  kOpen,
  kClose,
  kRead,
  kWrite,
  kSeek,
  kSync,
  kStreamOpen,
  kStreamClose,
  kStreamRead,
  kStreamWrite,
  kStreamSeek,
  kStreamFlush,
  kCallCount
};
constexpr std::string_view kCallNames[kCallCount] = {"open",  "close",  "read",  "write",
                                                     "lseek", "fsync",  "fopen", "fclose",
                                                     "fread", "fwrite", "fseek", "fflush"};

// The first two of a page's files stand for these, and are never closed.
constexpr std::string_view kOtherFiles = "(other files)", kFailedOpens = "(failed to open)";
constexpr std::uint32_t kOtherFile = 0, kFailedFile = 1, kFirstFile = 2;
constexpr std::uint32_t kMaxFiles = 1024, kLongCalls = 128;

struct Totals {
  std::atomic<std::uint64_t> calls, bytes, ticks, max_ticks;
};

struct File {
  // The recorder takes a free one and closes it. The agent reads it a last time, and frees it.
  enum class State : std::uint32_t { kFree, kTaken, kOpen, kClosed };

  std::atomic<State> state;
  // The latest call to begin, until it returns.
  std::atomic<std::int32_t> thread_id;  // 0 for none
  std::atomic<std::uint64_t> start_ticks, frame, return_address, call;
  Totals totals[kCallCount];
  char path[600];
};
static_assert(sizeof(File) == 1024);

struct LongCall {
  std::uint64_t start_ticks, end_ticks, return_address;
  std::int64_t bytes;
  std::int32_t thread_id;
  std::uint16_t file, call;
};

struct Page {
  struct Slot {
    std::atomic<std::uint64_t> position;  // one more than that of the call, once it is written
    LongCall call;
  };

  std::atomic<std::uint32_t> capacity;  // how many files have memory behind them
  std::atomic<std::uint32_t> closings;
  std::atomic<std::uint32_t> has_stopped;
  std::atomic<std::uint64_t> head, tail, left_out;  // of the long calls
  Slot long_calls[kLongCalls];
  alignas(64) File files[kMaxFiles];
};

}  // namespace rankscope::wire::io
