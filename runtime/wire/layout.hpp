// The mapped files through which recorders hand events to their node's agent. They last for one
// step and are written and read by one build, so this is not a stored format.
//
//   SESSION/control        Control, made by the agent
//   SESSION/p<ID>          ProcessPage, one per recorded process, locked for as long as it lives
//   SESSION/t<ID>-<N>      RingHeader | records ...   one per recording thread of process ID
//   SESSION/i<ID>          io::Page, once process ID has used a file
//   SESSION/lead.*         a link per rank, to the id of the process that leads it
//
// Each file is filled under a name that starts with a dot and then renamed, so the agent never sees
// half a header. The agent trusts nothing in them: the application can scribble on any of it.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <ctime>

#include "hdf5io/vocabulary/notes.hpp"
#include "rankscope/constants.hpp"

namespace rankscope::wire {

// "TASK,SOURCES,FOLDER": all that a recorder needs, so a process that records nothing makes no
// file.
constexpr const char* kSessionVariable = "RANKSCOPE_SESSION";
constexpr const char* kControlFile = "control";
// A link of this name and a rank's numbers leads to a program of the rank's that ignores preloads.
constexpr const char* kUnrecordedPrefix = "unrecorded";
// The same for a container's launcher, until the recorder has got inside.
constexpr const char* kContainedPrefix = "contained";
constexpr const char* kRecorderFile = "librankscope.so";
// AddressSanitizer otherwise refuses to run after any preloaded library.
constexpr const char* kAsanOption = "verify_asan_link_order=0";

constexpr std::uint64_t kMagic = 0x01'65'70'6f'63'73'6b'72;
constexpr std::size_t kPageBytes = 4096;
constexpr std::size_t kChunkBytes = 64UL << 10;
constexpr std::size_t kRingBytes = 64 * kChunkBytes;
constexpr std::size_t kMaxRecordBytes = 16UL << 10;

enum Source : std::uint32_t {
  kMpi = 1,
  kCuda = 2,
  kNvtx = 4,
  kMetrics = 8,
  kCpu = 16,
  kStacks = 32,
  kIo = 64,
  kOpenMp = 128,
  kPyTorch = 256
};

// A prime, so as not to keep step with timers.
constexpr int kDefaultSampleRate = 29;

struct Injection {
  const char* variable;
  Source source;
};
constexpr Injection kInjections[] = {{"NVTX_INJECTION64_PATH", kNvtx},
                                     {"CUDA_INJECTION64_PATH", kCuda}};

inline std::int64_t clock_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

inline std::uint64_t read_ticks([[maybe_unused]] bool cycle_counter) {
#ifdef __x86_64__
  if (__builtin_expect(static_cast<long>(cycle_counter), 1) != 0) return __builtin_ia32_rdtsc();
#endif
  return static_cast<std::uint64_t>(clock_ns());
}

enum class Trigger : std::uint8_t { kNone, kNvtx, kCuda, kPcontrol };

// What the CUDA source needs of the options.
struct GpuOptions {
  std::int64_t stall_ns;  // 0 for never
  std::int64_t buffer_bytes;
  Trigger trigger;
  std::int64_t skipped_ranges;
  char range[256];  // the start of its name, up to a zero
};

enum class WindowState : std::uint32_t { kClosed, kOpen, kOver };

// The ranks that started a program where the session folder cannot be seen, and so left no link.
struct CutOffRanks {
  struct Rank {
    std::int32_t task, launcher_rank, worker_rank;
    bool operator==(const Rank&) const = default;
  };
  std::atomic<std::uint32_t> count;  // may pass the room
  Rank ranks[256];
};

struct Control {
  std::uint64_t magic;
  std::uint32_t ticks_are_cycles;        // otherwise nanoseconds of CLOCK_MONOTONIC
  std::atomic<std::uint32_t> doorbell;   // a futex: recorders add one and wake the agent
  std::atomic<std::uint32_t> next_id;    // numbers the processes
  std::atomic<std::uint32_t> files;      // changes whenever a file appears
  std::atomic<std::uint64_t> heartbeat;  // stands still if the agent is stopped or dead
  std::atomic<std::uint64_t>
      unattached_events;                  // events of processes that could not make their page
  std::atomic<std::uint32_t> gpu_aborts;  // how many processes with stalled GPUs have aborted
  std::int32_t agent_pid;  // 0 unless processes must name it for it to read their memory
  std::uint64_t agent_pid_namespace;
  GpuOptions gpu;
  CutOffRanks cut_off;
};
static_assert(sizeof(Control) <= kPageBytes);

// What a process and the children that it waited for had used when it exited. -1 is "unknown".
struct Usage {
  std::int64_t user_ns, system_ns;
  std::int64_t minor_faults, major_faults;
  std::int64_t voluntary_switches, involuntary_switches;
  std::int64_t peak_resident_bytes;
  std::int64_t read_chars, written_chars;  // rchar and wchar of /proc/PID/io
  std::int64_t read_bytes, written_bytes;
};

struct ProcessPage {
  std::uint64_t magic;
  std::uint64_t start_ticks;
  std::int32_t pid, parent_pid;
  std::int32_t task;
  std::int32_t launcher_rank;  // as mpirun numbered it, or -1
  std::int32_t worker_rank;    // torchrun's RANK, or -1
  std::int32_t exit_code;
  std::atomic<std::uint64_t> exit_ticks;  // 0 unless it ended through exit()
  std::atomic<std::uint64_t> lost_events;
  std::atomic<WindowState> window;          // the agent's: its rank's capture, as of `window_ticks`
  std::atomic<std::int64_t> window_ranges;  // how many of the range that `capture` names
  std::atomic<std::uint64_t> window_ticks;
  Usage final_usage;            // valid once exit_ticks is set
  cpu_set_t affinity;           // at the start, then again at the exit
  std::uint64_t pid_namespace;  // its inode: in another one, `pid` means nothing to the agent
  std::uint32_t leads;          // it is the first live process of its rank
  std::uint32_t command_bytes;
  char command[3072];  // arguments, each ending in a zero
};
static_assert(sizeof(ProcessPage) <= kPageBytes);

// Positions count bytes since the thread began. A lap is kRingBytes of them, even where the ring
// is shorter for want of space: a kSkipToLapEnd record then jumps the rest.
struct RingHeader {
  std::uint64_t magic;
  std::int32_t thread_id;
  char thread_name[16];
  std::atomic<std::uint32_t> is_taken;           // the agent has mapped it
  std::atomic<std::uint64_t> end_ticks;          // set when the thread ends before its process
  alignas(64) std::atomic<std::uint64_t> head;   // all below it is committed; the thread's
  alignas(64) std::atomic<std::uint64_t> tail;   // all below it is drained; the agent's
  alignas(64) std::byte unfinished_calls[1024];  // the MPI source's: what a killed thread was in
};
static_assert(sizeof(RingHeader) <= kPageBytes);

// Each source numbers its own kinds of record, from its first kind up.
constexpr std::uint8_t kKindsPerSource = 32;
constexpr std::uint8_t kFirstMpiKind = 32;
constexpr std::uint8_t kFirstNvtxKind = 64;
constexpr std::uint8_t kFirstGpuKind = 96;
constexpr std::uint8_t kFirstOpenMpKind = 128;
constexpr std::uint8_t kFirstPyTorchKind = 160;

// Begins every record. A record's size is a multiple of 8, and may include a tail of text.
struct RecordHeader {
  std::uint8_t kind;
  std::uint8_t flags;  // the source's own
  std::uint16_t bytes;
  std::uint32_t value;  // the source's own, usually a name
  std::uint64_t ticks;  // when it was committed, which orders it among its process's threads
};
static_assert(sizeof(RecordHeader) == 16);

enum CoreKind : std::uint8_t {
  kSkipToChunkEnd = 1,  // these two are only the kind
  kSkipToLapEnd,
  kNote,   // value: the NoteCode's index; tail: text
  kStall,  // StallRecord
  kGap,    // the thread dropped events before this
};

struct StallRecord {
  RecordHeader header;
  std::uint64_t start_ticks;
};

}  // namespace rankscope::wire
