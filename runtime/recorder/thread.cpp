// The slow paths of a thread's ring: its start and end, and the step from one chunk to the next.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder {

constinit thread_local Thread current_thread __attribute__((tls_model("initial-exec")));

namespace {

using wire::kChunkBytes;
using wire::kRingBytes;

constexpr std::size_t kFileBytes = wire::kPageBytes + kRingBytes;
constexpr std::size_t kFirstBytes = 2 * kChunkBytes;  // one to fill while one is drained
// An agent whose heartbeat stands still for this long is taken to be gone.
constexpr std::int64_t kTimeoutNs = 3'000'000'000;
constexpr long kSleepNs = 100'000;

std::atomic<std::uint32_t> rings_made{0};
pthread_key_t thread_end_key;
bool has_thread_end_key = false;
pthread_once_t key_made = PTHREAD_ONCE_INIT;

void make_thread_end_key() {
  has_thread_end_key =
      pthread_key_create(&thread_end_key, [](void* /*unused*/) { current_thread.detach(); }) == 0;
}

Path ring_path(const char* prefix, std::uint32_t number) {
  return session_path("%st%u-%u", prefix, attach_process(), number);
}

}  // namespace

std::byte* Thread::data() const { return reinterpret_cast<std::byte*>(ring_) + wire::kPageBytes; }

bool Thread::attach() {
  if (!refused_) {
    const ErrnoGuard guard;
    refused_ = true;  // also stops a signal handler from coming in here again
    if (attach_process() != 0) open_ring();
    refused_ = !attached();
  }
  if (refused_) count_lost(1);
  return !refused_;
}

void Thread::open_ring() {
  number_ = rings_made.fetch_add(1);
  const Path draft = ring_path(".", number_);
  auto* ring =
      static_cast<wire::RingHeader*>(map_draft(draft, kFileBytes, wire::kPageBytes + kFirstBytes));
  if (ring == nullptr) return;
  ring->magic = wire::kMagic;
  ring->thread_id = static_cast<std::int32_t>(syscall(SYS_gettid));
  prctl(PR_GET_NAME, ring->thread_name);
  if (!publish(draft, ring_path("", number_))) {
    munmap(ring, kFileBytes);
    return;
  }
  ring_ = ring;
  allocated_bytes_ = kFirstBytes;
  enter_chunk(0);
  pthread_once(&key_made, make_thread_end_key);
  if (has_thread_end_key) pthread_setspecific(thread_end_key, this);
}

void Thread::detach() {
  if (!attached()) return;
  const ErrnoGuard guard;
  wire::RingHeader* ring = ring_;
  *this = {};
  ring->end_ticks.store(now_ticks(), std::memory_order_release);
  munmap(ring, kFileBytes);
  // Short-lived threads would otherwise pile their files up between the agent's passes.
  if (rings_made.load(std::memory_order_relaxed) % 32 == 0) ring_doorbell();
}

void Thread::forget_ring() {
  if (attached()) disown(ring_, kFileBytes);
  *this = {};
}

void Thread::enter_chunk(std::uint64_t position) {
  cursor_ = data() + position % kRingBytes;
  limit_ = cursor_ + kChunkBytes - sizeof(std::uint64_t);  // a skip record always fits
  origin_ = reinterpret_cast<std::uintptr_t>(cursor_) - position;
}

// Space is reserved before it is touched, since touching a hole in a full tmpfs raises SIGBUS.
bool Thread::grow() {
  constexpr std::size_t kLargestStep = 4 * kChunkBytes;
  const std::size_t step = allocated_bytes_ < kLargestStep ? kChunkBytes : kLargestStep;
  const int fd = open(ring_path("", number_).data(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return false;
  const bool reserved = posix_fallocate(fd, static_cast<off_t>(wire::kPageBytes + allocated_bytes_),
                                        static_cast<off_t>(step)) == 0;
  close(fd);
  if (!reserved) return false;
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE; before Linux 5.14, pages fault singly
  madvise(data() + allocated_bytes_, step, kPopulateWrite);
  allocated_bytes_ += step;
  return true;
}

// An agent that could not open this ring will not drain it, however lively it is.
std::uint64_t Thread::agents_heartbeat() const {
  return ring_->is_taken.load() != 0 ? control().heartbeat.load(std::memory_order_relaxed) : 0;
}

bool Thread::wait_for_tail(std::uint64_t position) {
  std::uint64_t heartbeat = agents_heartbeat();
  std::int64_t waited_ns = 0;
  ring_doorbell();
  while (ring_->tail.load(std::memory_order_acquire) < position) {
    const std::int64_t before_ns = wire::clock_ns();
    const timespec delay{0, kSleepNs};
    nanosleep(&delay, nullptr);
    // After a longer sleep, the whole job was suspended.
    waited_ns += std::min(wire::clock_ns() - before_ns, kTimeoutNs / 10);
    if (const std::uint64_t latest = agents_heartbeat(); latest != heartbeat) {
      heartbeat = latest;
      waited_ns = 0;
      ring_doorbell();
    } else if (waited_ns > kTimeoutNs) {
      dead_heartbeat_ = heartbeat + 1;
      return false;
    }
  }
  return true;
}

std::byte* Thread::next_chunk() {
  if (!attached()) return nullptr;  // a forked child, returning from a call that its parent began
  if (dead_heartbeat_ == agents_heartbeat() + 1) {
    count_lost(1);
    return nullptr;
  }
  const ErrnoGuard guard;
  const std::uint64_t position = reinterpret_cast<std::uintptr_t>(cursor_) - origin_;
  std::uint64_t next = position - position % kChunkBytes + kChunkBytes;
  std::uint8_t skip = wire::kSkipToChunkEnd;
  if (next % kRingBytes == allocated_bytes_ && !grow()) {
    next += kRingBytes - allocated_bytes_;
    skip = wire::kSkipToLapEnd;
  }

  // The chunk is free once the agent has passed its place in the lap before.
  const std::uint64_t needed_tail = next < kRingBytes ? 0 : next + kChunkBytes - kRingBytes;
  const std::uint64_t tail = ring_->tail.load(std::memory_order_acquire);
  const std::uint64_t stall_ticks = tail < needed_tail ? now_ticks() : 0;
  if (stall_ticks != 0 && !wait_for_tail(needed_tail)) {
    count_lost(1);
    return nullptr;
  }

  *cursor_ = std::byte{skip};
  enter_chunk(next);
  if (std::exchange(dead_heartbeat_, 0) != 0) {
    append(wire::RecordHeader{.kind = wire::kGap, .ticks = now_ticks()});
  }
  if (stall_ticks != 0) {
    append(wire::StallRecord{{.kind = wire::kStall, .ticks = now_ticks()}, stall_ticks});
  } else if ((next - tail) / kChunkBytes == kRingBytes / kChunkBytes / 2) {
    ring_doorbell();
  }
  return cursor_;
}

void forget_threads_after_fork() { current_thread.forget_ring(); }

void note(NoteCode code, std::string_view text) {
  constexpr std::size_t kMaxBytes = 1000;
  Thread* thread = this_thread();
  if (thread == nullptr) return;
  const auto index = static_cast<std::uint32_t>(code.index());
  thread->append(wire::RecordHeader{.kind = wire::kNote, .value = index, .ticks = now_ticks()},
                 {text.data(), std::min(text.size(), kMaxBytes)});
}

}  // namespace rankscope::recorder
