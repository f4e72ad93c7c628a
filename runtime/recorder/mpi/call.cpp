#include "runtime/recorder/mpi/call.hpp"

#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace rankscope::recorder::mpi {
namespace {

// A row of polls is timed exactly until it has kExactPolls. After that, while they come less than
// about a microsecond apart, one in kPollsPerSample is timed and stands for those that follow it.
constexpr std::uint32_t kExactPolls = 8;
constexpr std::uint32_t kPollsPerSample = 31;

// The cycle counter's rate is the agent's to find. These limits need only its order of magnitude.
std::uint64_t about_ticks(std::uint64_t ns) { return ticks_are_cycles ? 3 * ns : ns; }
std::uint64_t fast_poll_ticks() { return about_ticks(1'000); }
std::uint64_t longest_row_ticks() { return about_ticks(10'000'000); }

void announce_functions() {
  static std::atomic<std::uint32_t> announced_generation;
  if (announced_generation.load() == fork_generation) return;
  mark(kFunctionNames, 0, function_names());
  announced_generation.store(fork_generation);
}

template <typename... Words>
[[gnu::always_inline]] inline int time_call(void* frame, Words... words) {
  Call call;
  const auto next = call.next<AnyFunction>();
  if (!call.enter(frame)) return next(words...);
  call.begin();
  const int result = next(words...);
  call.stop();
  call.record(kPlain, {});
  return call.leave(result);
}

}  // namespace

void record_polls(ThreadState& state, std::uint64_t end_ticks) {
  PollTotal totals[kMaxPollFunctions];
  std::size_t count = 0;
  for (std::uint32_t function = 0; function < kMaxPollFunctions; ++function) {
    const ThreadState::Polls& polls = state.polls[function];
    if (polls.calls != 0) totals[count++] = {function, polls.calls, polls.ticks};
  }
  current_thread.append(
      ListRecord{{.kind = kPolls, .ticks = end_ticks}, state.polls_start_ticks},
      std::string_view(reinterpret_cast<const char*>(totals), count * sizeof(PollTotal)));
  state.polls_position = 0;
  for (std::size_t index = 0; index < count; ++index) state.polls[totals[index].function] = {};
}

std::uint64_t read_clock() { return now_ticks(); }

void Call::write(wire::RecordHeader header, Envelope envelope, std::int64_t bytes,
                 std::uint64_t request) {
  auto* record = reinterpret_cast<RequestRecord*>(current_thread.reserve(sizeof(RequestRecord)));
  if (record == nullptr) return;
  // The agent read this lap's lines last, and a store that misses holds up the MPI library's own.
  __builtin_prefetch(reinterpret_cast<std::byte*>(record) + 512, 1);
  record->call.header = header;
  record->call.start_ticks = thread_state().start_ticks;
  record->call.envelope = envelope;
  record->call.bytes = bytes;
  record->call.site = thread_state().site;
  record->request = request;
  current_thread.commit(header.bytes);
}

// An error handler may have left the open call by an exception or longjmp(). The next one is then
// no deeper in the stack, or the old frame has been written over.
bool Call::is_inside_open_call(const ThreadState& state, std::uint64_t frame) {
  constexpr std::uint64_t kSurelyOneStack = 256 << 10;  // Another one may have been unmapped.
  return frame < state.mode && (state.mode - frame > kSurelyOneStack ||
                                return_address_in(state.mode) == state.return_address);
}

bool Call::prepare(std::uint64_t frame) {
  if (this_thread() == nullptr) return false;
  ThreadState& state = thread_state();
  if (is_inside_open_call(state, frame)) return false;
  if (state.mode == ThreadState::kNewThread) announce_functions();
  if (state.polls_position != 0) record_polls(state, now_ticks());
  if (state.mode > ThreadState::kPolling) {
    const std::uint64_t now = now_ticks();  // When it was left is not known.
    current_thread.append(CallRecord{{.kind = kPlain, .value = state.function, .ticks = now},
                                     now,
                                     state.envelope,
                                     kNone,
                                     state.site});
  }
  state.mode = ThreadState::kIdle;
  return true;
}

void Poll::add_timed(ThreadState& state) {
  const std::uint64_t end = now_ticks();
  const std::uint64_t duration = end - std::min(state.start_ticks, end);
  ThreadState::Polls& polls = state.polls[state.function];
  ++polls.calls;
  polls.ticks += duration;
  if (polls.calls >= kExactPolls) {
    const std::uint64_t period = (end - polls.timed_end_ticks) / (polls.calls - polls.timed_calls);
    if (period < fast_poll_ticks()) {
      polls.untimed_left = kPollsPerSample - 1;
      polls.typical_ticks = std::min(duration, period);
    }
  }
  polls.timed_end_ticks = end;
  polls.timed_calls = polls.calls;
  if (state.polls_position == 0) {
    // The agent takes the row's phase from where this record stands.
    current_thread.append(MarkRecord{{.kind = kPollsBegan, .ticks = end}});
    state.polls_start_ticks = state.start_ticks;
    state.polls_position = std::max<std::uint64_t>(ring_position(), 1);
  } else if (end - state.polls_start_ticks > longest_row_ticks()) {
    record_polls(state, end);
  }
  state.mode = state.polls_position != 0 ? ThreadState::kPolling : ThreadState::kIdle;
}

void mark(Kind kind, std::uint32_t value, std::string_view tail) {
  if (Thread* thread = this_thread()) {
    thread->append(MarkRecord{{.kind = kind, .value = value, .ticks = now_ticks()}}, tail);
  }
}

int time_any_function(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i,
                      Word j, Word k, Word l, Word m) {
  return time_call(__builtin_frame_address(0), a, b, c, d, e, f, g, h, i, j, k, l, m);
}

void* scratch(std::size_t bytes) {
  static pthread_key_t key;
  static bool has_key;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { has_key = pthread_key_create(&key, std::free) == 0; });
  if (!has_key) return nullptr;

  auto* block = static_cast<std::size_t*>(pthread_getspecific(key));  // its size, then its bytes
  if (block == nullptr || *block < bytes) {
    const int saved_errno = errno;
    auto* larger = static_cast<std::size_t*>(std::malloc(sizeof(std::size_t) + 2 * bytes));
    const bool is_kept = larger != nullptr && pthread_setspecific(key, larger) == 0;
    std::free(is_kept ? block : larger);
    errno = saved_errno;
    if (!is_kept) return nullptr;
    block = larger;
    *block = 2 * bytes;
  }
  return block + 1;
}

}  // namespace rankscope::recorder::mpi
