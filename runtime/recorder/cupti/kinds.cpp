#include "runtime/recorder/cupti/kinds.hpp"

#include <pthread.h>
#include <unistd.h>

#include <utility>

#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/cupti/activity.hpp"
#include "runtime/recorder/cupti/library.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::cupti {
namespace {

struct Kind {
  CUpti_ActivityKind kind;
  const char* what;  // nullptr where the profile can do without it
};

constexpr Kind kCostlyKinds[] = {
    {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernels"},  // KERNEL would serialise them.
    {CUPTI_ACTIVITY_KIND_MEMCPY, "copies"},
    {CUPTI_ACTIVITY_KIND_MEMCPY2, "peer copies"},
    {CUPTI_ACTIVITY_KIND_MEMSET, "memsets"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls"},
    {CUPTI_ACTIVITY_KIND_DRIVER, "driver calls"},
    {CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API, nullptr},  // by libraries such as cuBLAS
    {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, "waits"},
    {CUPTI_ACTIVITY_KIND_MEMORY2, "allocations"},
    {CUPTI_ACTIVITY_KIND_OVERHEAD, "its own overhead"},
};

pthread_mutex_t switching = PTHREAD_MUTEX_INITIALIZER;
constinit bool is_on = false, has_ended = false;
constinit std::uint64_t trigger_ticks = 0;
constinit std::atomic<std::int64_t> ranges_opened = 0;

void turn_on() {
  if (has_ended || std::exchange(is_on, true)) return;
  for (const Kind& kind : kCostlyKinds) {
    const CUptiResult result = library.enable(kind.kind);
    if (result != CUPTI_SUCCESS && kind.what != nullptr) {
      note_formatted("cupti-refused", "CUPTI refused to record %s: %s", kind.what,
                     describe(result));
    }
  }
  disable_trivial_calls();
}

void turn_off() {
  if (library.disable == nullptr || !std::exchange(is_on, false)) return;
  for (const Kind& kind : kCostlyKinds) library.disable(kind.kind);
}

// It may count more ranges than the agent does, which only starts CUPTI sooner.
void on_range(std::string_view name) {
  const wire::GpuOptions& options = control().gpu;
  const std::string_view wanted(options.range, strnlen(options.range, sizeof(options.range)));
  if (name.starts_with(wanted) && ++ranges_opened > options.skipped_ranges) open_window();
}

// Until it has read all that this process has recorded so far.
bool wait_for_agent() {
  constexpr int kAttempts = 500, kPauseUs = 1000;
  const std::uint64_t asked_ticks = now_ticks();
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (process_page().window_ticks > asked_ticks) return true;
    ring_doorbell();
    usleep(kPauseUs);
  }
  return false;
}

}  // namespace

void start_kinds() {
  library.enable(CUPTI_ACTIVITY_KIND_DEVICE);
  if (library.enable_poll_records != nullptr) library.enable_poll_records(0);
  const wire::Trigger trigger = control().gpu.trigger;
  if (trigger == wire::Trigger::kNvtx) gpu_listener.range_opened = on_range;
  if (trigger == wire::Trigger::kPcontrol) gpu_listener.pcontrol_started = open_window;
  // Those two may have come before CUDA started.
  const bool may_be_open =
      trigger != wire::Trigger::kCuda && (trigger == wire::Trigger::kNone || !wait_for_agent());
  may_be_open ? open_window() : follow_window();
}

void open_window() {
  const ErrnoGuard guard;
  if (getpid() != activity.pid || process_page().window == wire::WindowState::kOver) return;
  pthread_mutex_lock(&switching);
  trigger_ticks = now_ticks();
  turn_on();
  pthread_mutex_unlock(&switching);
}

void follow_window() {
  if (control().gpu.trigger == wire::Trigger::kNone) return;
  pthread_mutex_lock(&switching);
  const std::uint64_t known_ticks = process_page().window_ticks;
  const wire::WindowState state = process_page().window;
  if (const std::int64_t ranges = process_page().window_ranges; ranges > ranges_opened)
    ranges_opened = ranges;
  // Before this release, turning kernels off can deadlock.
  const bool may_turn_off = library.version >= kCuda13_0_1;
  if (state == wire::WindowState::kOpen) {
    turn_on();
  } else if (may_turn_off && (trigger_ticks < known_ticks || state == wire::WindowState::kOver)) {
    turn_off();
  }
  pthread_mutex_unlock(&switching);
}

void end_kinds() {
  pthread_mutex_lock(&switching);
  has_ended = true;
  turn_off();
  pthread_mutex_unlock(&switching);
  if (library.disable == nullptr) return;
  library.disable(CUPTI_ACTIVITY_KIND_DEVICE);
  library.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);
  if (library.enable_poll_records != nullptr) library.enable_poll_records(1);
}

}  // namespace rankscope::recorder::cupti
