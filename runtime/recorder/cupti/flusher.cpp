#include "runtime/recorder/cupti/flusher.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/cupti/activity.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::cupti {
namespace {

constexpr std::int64_t kPeriodNs = kSecondNs / 5;
constexpr std::int64_t kExitTimeoutNs = 10 * kSecondNs;

enum Stage : std::uint32_t { kRunning, kExiting, kDone };
constinit std::atomic<std::uint32_t> stage = kRunning;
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
    }
    if (stage.load() == kExiting) finish();
  }

  void finish() {
    if (clock_was_replaced()) return give_way();
    if (has_thread) list_devices();
    const CUptiResult result = library.flush_all(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    count_dropped_records(nullptr, 0);
    const std::uint64_t delivered = activity.probes_delivered.load();
    if (result != CUPTI_SUCCESS) {
      note_formatted("cupti-failed",
                     "the last GPU data may be missing: CUPTI's final flush gave %s",
                     describe(result));
    } else if (delivered > 0 && delivered + 1 < probes_ && !activity.has_dropped) {
      return give_way();
    }
    send(wire::kGpuFinished);
  }

 private:
  static bool clock_was_replaced() { return started_on_realtime && !clock_is_realtime(); }

  static void give_way() {
    note("cupti-taken-over",
         "GPU data stops early: another profiler, such as torch.profiler, took CUPTI over");
    send(wire::kGpuFinished);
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

  bool has_listed_ = false;
  std::uint64_t probes_ = 0;
};

void* flush_until_exit(void* /*unused*/) {
  prctl(PR_SET_NAME, "rankscope-flush");
  Flusher().run();
  stage = kDone;
  wake();
  return nullptr;
}

// The exiting thread only waits. If it exits from a signal handler that interrupted CUPTI, a flush
// of its own would never return.
void flush_at_exit() {
  const ErrnoGuard guard;
  std::uint32_t expected = kRunning;
  if (getpid() != activity.pid || !stage.compare_exchange_strong(expected, kExiting)) return;
  if (!has_thread) return Flusher().finish();
  wake();
  wait_in(kExiting, kExitTimeoutNs);
}

}  // namespace

void start_flusher() {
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
  // Registered now, it runs before the handlers with which CUPTI and the driver end.
  std::atexit(flush_at_exit);
}

void abandon_flusher() {
  stage = kDone;
  wake();
}

}  // namespace rankscope::recorder::cupti
