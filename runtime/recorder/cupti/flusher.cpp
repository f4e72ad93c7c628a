#include "runtime/recorder/cupti/flusher.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/cupti/activity.hpp"
#include "runtime/recorder/cupti/kinds.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::cupti {
namespace {

constexpr std::int64_t kPeriodNs = kSecondNs / 5;
constexpr std::int64_t kExitTimeoutNs = 10 * kSecondNs;

// Where one process aborts, the others are about to be killed.
constexpr std::int64_t kStallBeforeAbortNs = kSecondNs;
// So that a program with long kernels is soon left alone.
constexpr std::int64_t kPatienceFactor = 4;

enum Stage : std::uint32_t { kNotStarted, kRunning, kExiting, kDone };
constinit std::atomic<std::uint32_t> stage = kNotStarted;
constinit std::atomic<Farewell> farewell = Farewell::kExit;
constinit bool has_thread = false;
constinit bool started_on_realtime = false;

void wake() { syscall(SYS_futex, &stage, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0); }

// True if the time ran out with the stage unchanged.
bool wait_in(Stage present, std::int64_t timeout_ns) {
  const std::int64_t deadline_ns = wire::clock_ns() + timeout_ns;
  while (stage.load() == present) {
    const std::int64_t left_ns = deadline_ns - wire::clock_ns();
    if (left_ns <= 0) return true;
    const timespec left{left_ns / kSecondNs, left_ns % kSecondNs};
    syscall(SYS_futex, &stage, FUTEX_WAIT_PRIVATE, present, &left, nullptr, 0);
  }
  return false;
}

// The driver may not be called from CUPTI's callbacks, nor before cuInit has returned.
struct Driver {
  CUresult (*get_version)(int*);
  CUresult (*count_devices)(int*);
  CUresult (*get_device)(CUdevice*, int);
  CUresult (*get_uuid)(CUuuid*, CUdevice);
  CUresult (*get_pci)(char*, int, CUdevice);
  CUresult (*get_name)(char*, int, CUdevice);
  bool is_found;
};
constinit Driver driver{};

void find_driver() {
  const char* path = loaded_library("libcuda.so");
  void* handle = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  driver.is_found = handle != nullptr &&
                    find_function(handle, "cuDriverGetVersion", driver.get_version) &&
                    find_function(handle, "cuDeviceGetCount", driver.count_devices) &&
                    find_function(handle, "cuDeviceGet", driver.get_device) &&
                    find_function(handle, "cuDeviceGetUuid_v2", driver.get_uuid) &&
                    find_function(handle, "cuDeviceGetPCIBusId", driver.get_pci) &&
                    find_function(handle, "cuDeviceGetName", driver.get_name);
}

void send_device(int ordinal) {
  CUdevice device = 0;
  CUuuid uuid{};
  if (driver.get_device(&device, ordinal) != CUDA_SUCCESS ||
      driver.get_uuid(&uuid, device) != CUDA_SUCCESS) {
    return;
  }
  wire::GpuDevice out{};
  std::array<char, 128> model{};
  std::memcpy(out.uuid.data(), &uuid, out.uuid.size());
  driver.get_pci(out.pci.data(), static_cast<int>(out.pci.size()), device);
  driver.get_name(model.data(), static_cast<int>(model.size()) - 1, device);
  if (Thread* thread = this_thread()) {
    out.header = {.kind = wire::kGpuDevice,
                  .flags = wire::kGpuFromDriver,
                  .value = static_cast<std::uint32_t>(ordinal),
                  .ticks = now_ticks()};
    thread->append(out, model.data());
  }
}

// Asked twice, since the date may be set in the middle of one answer.
bool clock_is_realtime() {
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::int64_t before_ns = wire::clock_ns(CLOCK_REALTIME);
    const std::int64_t stamp_ns = timestamp_ns();
    if (stamp_ns > before_ns - kSecondNs && stamp_ns < wire::clock_ns(CLOCK_REALTIME) + kSecondNs) {
      return true;
    }
  }
  return false;
}

// A tool that replaces CUPTI's buffer callbacks gives no sign of it. Two things show it all the
// same: CUPTI's clock changes, or the records of our own calls to the driver stop coming.
class Flusher {
 public:
  void run() {
    activity.flusher_thread = static_cast<std::uint32_t>(syscall(SYS_gettid));
    while (wait_in(kRunning, kPeriodNs)) {
      if (clock_was_replaced()) return give_way();
      list_devices();
      probe();
      library.flush_all(0);
      adapt_buffer_size();
      follow_window();
      watch_for_stall();
    }
    if (stage.load() == kExiting) finish();
  }

  void finish() {
    if (clock_was_replaced()) return give_way();
    if (has_thread) list_devices();
    if (farewell == Farewell::kAnotherProfiler) return hand_over();
    const bool warns_others = farewell == Farewell::kAbort && stalled_ns() >= kStallBeforeAbortNs;
    if (warns_others) ++control().gpu_aborts;
    const CUptiResult result = flush_unfinished();
    count_dropped_records(nullptr, 0);
    const std::uint64_t delivered = activity.probes_delivered.load();
    if (result != CUPTI_SUCCESS) {
      note_formatted("cupti-failed",
                     "the last GPU data may be missing: CUPTI's final flush gave %s",
                     describe(result));
    } else if (delivered > 0 && delivered + 1 < probes_ && !activity.has_dropped &&
               control().gpu.trigger == wire::Trigger::kNone) {
      return give_way();
    }
    send(wire::kGpuFinished, result != CUPTI_SUCCESS ? 1 : 0);
    if (warns_others) wait_in(kExiting, 2 * kPeriodNs);
  }

 private:
  static CUptiResult flush_unfinished() {
    activity.wants_unfinished = true;
    const CUptiResult result = library.flush_all(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    activity.wants_unfinished = false;
    return result;
  }

  [[nodiscard]] std::int64_t stalled_ns() const { return wire::clock_ns() - moved_ns_; }

  // A forced flush names the work that a GPU is stuck in, but costs the times of all that is
  // queued.
  void watch_for_stall() {
    if (const std::uint64_t work = activity.work_delivered; std::exchange(work_, work) != work) {
      moved_ns_ = wire::clock_ns();
      is_forced_ = false;
    }
    const std::uint32_t aborts = control().gpu_aborts;
    const bool is_warned = std::exchange(aborts_, aborts) != aborts;
    const bool is_overdue = patience_ns_ > 0 && stalled_ns() >= patience_ns_;
    if (is_forced_ || !(is_overdue || (is_warned && stalled_ns() >= kStallBeforeAbortNs))) return;
    const std::uint64_t unfinished = activity.unfinished_delivered;
    flush_unfinished();
    if (activity.unfinished_delivered != unfinished && patience_ns_ < INT64_MAX / kPatienceFactor)
      patience_ns_ *= kPatienceFactor;
    work_ = activity.work_delivered;
    is_forced_ = true;
  }

  static void hand_over() {
    end_kinds();
    library.flush_all(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    count_dropped_records(nullptr, 0);
    library.unsubscribe(library.subscriber);
    note("cupti-taken-over",
         "GPU data stops early: CUPTI was handed to another profiler, such as torch.profiler");
    send(wire::kGpuFinished, 1);
  }

  static bool clock_was_replaced() { return started_on_realtime && !clock_is_realtime(); }

  static void give_way() {
    note("cupti-taken-over",
         "GPU data stops early: another profiler, such as torch.profiler, took CUPTI over");
    send(wire::kGpuFinished, 1);
  }

  void list_devices() {
    if (has_listed_) return;
    int count = 0;
    if (driver.is_found && driver.count_devices(&count) != CUDA_SUCCESS) return;
    for (int ordinal = 0; ordinal < count; ++ordinal) send_device(ordinal);
    has_listed_ = true;
    send(wire::kGpuDevicesListed, probe());
  }

  // Gives the driver's version.
  int probe() {
    int version = 0;
    if (has_listed_ && driver.is_found && driver.get_version(&version) == CUDA_SUCCESS) ++probes_;
    return version;
  }

  bool has_listed_ = false, is_forced_ = false;
  std::uint64_t probes_ = 0, work_ = 0;
  std::uint32_t aborts_ = control().gpu_aborts;
  std::int64_t moved_ns_ = wire::clock_ns(), patience_ns_ = control().gpu.stall_ns;
};

void* flush_until_exit(void* /*unused*/) {
  prctl(PR_SET_NAME, "rankscope-flush");
  Flusher().run();
  stage = kDone;
  wake();
  return nullptr;
}

}  // namespace

// The calling thread only waits. In a signal handler that interrupted CUPTI, a flush of its own
// would never return.
void end_flusher(Farewell why) {
  if (stage.load() == kNotStarted) return;
  const ErrnoGuard guard;
  const bool is_flusher = syscall(SYS_gettid) == activity.flusher_thread;
  if (getpid() != activity.pid || is_flusher) return;
  if (std::uint32_t expected = kRunning; stage.load() == expected) {
    farewell = why;
    if (stage.compare_exchange_strong(expected, kExiting) && !has_thread) {
      if (why != Farewell::kAbort) Flusher().finish();
      stage = kDone;
    }
    wake();
  }
  if (wait_in(kExiting, kExitTimeoutNs)) stage = kDone;
}

void start_flusher() {
  if (std::uint32_t expected = kNotStarted; !stage.compare_exchange_strong(expected, kRunning))
    return;
  find_driver();
  started_on_realtime = clock_is_realtime();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  has_thread = pthread_create(&thread, nullptr, flush_until_exit, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (has_thread) pthread_detach(thread);
  // It runs before the handlers that CUPTI and the driver have registered so far.
  std::atexit([] { end_flusher(Farewell::kExit); });
}

void abandon_flusher() {
  stage = kDone;
  wake();
}

}  // namespace rankscope::recorder::cupti
