#include "runtime/recorder/cupti/activity.hpp"

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::cupti {

constinit Activity activity;

namespace {

using wire::GpuCategory;
using wire::GpuLoss;

// CUPTI withholds a buffer while any record in it is unfinished, so on a GPU that is never idle
// only full buffers arrive. They are sized to fill within about one flush period.
constexpr std::size_t kBufferStep = 32 << 10;
constexpr std::size_t kLargestBuffer = 4 << 20;
constinit std::atomic<std::size_t> buffer_bytes = kBufferStep;

std::size_t size_for(std::size_t bytes_in_a_period) {
  return std::min(bytes_in_a_period / 4, kLargestBuffer) / kBufferStep * kBufferStep;
}

// The thread on which CUPTI hands over its buffers.
constinit std::atomic<std::uint32_t> worker_thread = 0;

// CUPTI stamps by CLOCK_REALTIME, and giving it another clock zeroes kernel times in some releases.
// The two clocks run at one rate, so their difference changes only when the date is set.
class WallClock {
 public:
  void start() {
    started_ns_ = wire::clock_ns();
    refresh();
  }

  void refresh() {
    std::int64_t doubt_ns = INT64_MAX;
    std::int64_t offset_ns = 0;
    for (int attempt = 0; attempt < 5; ++attempt) {
      const std::int64_t before_ns = wire::clock_ns();
      const std::int64_t wall_ns = timestamp_ns();
      const std::int64_t taken_ns = wire::clock_ns() - before_ns;
      if (taken_ns >= doubt_ns) continue;
      doubt_ns = taken_ns;
      offset_ns = before_ns + taken_ns / 2 - wall_ns;
    }
    // Following the jitter would shift one buffer's records against another's.
    std::int64_t known_ns = offset_ns_.load();
    if (std::abs(offset_ns - known_ns) > doubt_ns + kMinStepNs &&
        offset_ns_.compare_exchange_strong(known_ns, offset_ns)) {
      previous_offset_ns_ = known_ns != 0 ? known_ns : offset_ns;
    }
  }

  // False for a time that lies outside the process's life, before or after the date was last set.
  bool convert(std::uint64_t stamp, std::int64_t now_ns, std::int64_t& time_ns) const {
    for (const auto* offset_ns : {&offset_ns_, &previous_offset_ns_}) {
      time_ns = static_cast<std::int64_t>(stamp + offset_ns->load(std::memory_order_relaxed));
      if (time_ns >= started_ns_ - kSlackNs && time_ns <= now_ns + kSlackNs) return true;
    }
    return false;
  }

 private:
  static constexpr std::int64_t kMinStepNs = 10'000;
  static constexpr std::int64_t kSlackNs = 5'000'000'000;

  std::int64_t started_ns_ = 0;
  std::atomic<std::int64_t> offset_ns_ = 0;
  std::atomic<std::int64_t> previous_offset_ns_ = 0;
};
constinit WallClock wall_clock;

// These never reach the GPU, and libraries make several for each launch.
constexpr CUpti_CallbackId kTrivialRuntimeCalls[] = {
    CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaGetErrorString_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaThreadExchangeStreamCaptureMode_v10010,
};
constexpr CUpti_CallbackId kTrivialDriverCalls[] = {
    CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent,
    CUPTI_DRIVER_TRACE_CBID_cuCtxGetDevice,
    795,  // cuCtxGetDevice_v2, which CUDA 12's headers lack
    CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxGetState,
    CUPTI_DRIVER_TRACE_CBID_cuGetErrorString,
    719,  // cuKernelGetName, which CUDA 13's runtime calls for every launch
};

bool is_trivial(const CUpti_ActivityAPI& call) {
  if (call.kind == CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API) return false;
  const CUpti_CallbackId id = call.cbid;
  return call.kind == CUPTI_ACTIVITY_KIND_RUNTIME
             ? std::ranges::count(kTrivialRuntimeCalls, id) != 0
             : std::ranges::count(kTrivialDriverCalls, id) != 0;
}

std::uint8_t fault_flags(const CUpti_ActivityAPI& call) {
  if (call.returnValue == 0) return 0;
  const auto* fault = std::ranges::find(wire::kGpuFaults, call.returnValue, &wire::GpuFault::error);
  return fault != std::end(wire::kGpuFaults) ? fault - wire::kGpuFaults + 1 : 0;
}

// These are in the order of CUPTI's enums, whose first value means "unknown".
constexpr const char* kCopyNames[] = {"Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA",
                                      "Memcpy AtoH", "Memcpy AtoA", "Memcpy AtoD", "Memcpy DtoA",
                                      "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP"};
constexpr const char* kWaitNames[] = {"Sync", "Event sync", "Stream wait event", "Stream sync",
                                      "Context sync"};
constexpr const char* kAllocationNames[] = {
    "Allocate",       "Allocate pageable", "Allocate pinned", "Allocate device",
    "Allocate array", "Allocate managed",  "Allocate static", "Allocate managed static"};
constexpr const char* kReleaseNames[] = {"Free",        "Free pageable",      "Free pinned",
                                         "Free device", "Free array",         "Free managed",
                                         "Free static", "Free managed static"};

struct OverheadName {
  const char* text;
  GpuCategory category;
};
// CUPTI also calls overhead some of what the driver would do without it. The index is kind >> 16.
constexpr OverheadName kJitCompilation{"JIT compilation", GpuCategory::kDriverWork};
constexpr OverheadName kOverheadNames[] = {
    {"CUPTI overhead", GpuCategory::kOverhead},
    {"CUPTI buffer flush", GpuCategory::kOverhead},
    {"CUPTI instrumentation", GpuCategory::kOverhead},
    {"CUPTI resources", GpuCategory::kOverhead},
    {"Module loading", GpuCategory::kDriverWork},
    {"Lazy function loading", GpuCategory::kDriverWork},
    {"Launch queue full", GpuCategory::kDriverWork},
    {"CUPTI buffer request", GpuCategory::kOverhead},
};

template <typename Entry, std::size_t kCount>
const Entry& pick(const Entry (&entries)[kCount], std::size_t index) {
  return entries[index < kCount ? index : 0];
}

template <typename Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

// Translates one buffer. It sends each name that it uses, so buffers share no state, and a name's
// address can stand for it: CUPTI promises nothing of that address beyond the delivery.
class Translator {
 public:
  explicit Translator(Thread& thread) : thread_(thread) {}

  void translate(const CUpti_Activity& record) {
    switch (record.kind) {
      case CUPTI_ACTIVITY_KIND_RUNTIME:
      case CUPTI_ACTIVITY_KIND_DRIVER:
      case CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API:
        return add_call(as<CUpti_ActivityAPI>(record));
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return add_kernel(as<CUpti_ActivityKernel9>(record));
      case CUPTI_ACTIVITY_KIND_MEMCPY: {
        const auto& copy = as<CUpti_ActivityMemcpy5>(record);
        const std::uint32_t call =
            copy.runtimeCorrelationId != 0 ? copy.runtimeCorrelationId : copy.correlationId;
        return add_transfer(copy, call, pick(kCopyNames, copy.copyKind), GpuCategory::kMemcpy);
      }
      case CUPTI_ACTIVITY_KIND_MEMCPY2: {
        const auto& copy = as<CUpti_ActivityMemcpyPtoP4>(record);
        return add_transfer(copy, copy.correlationId, pick(kCopyNames, copy.copyKind),
                            GpuCategory::kMemcpy);
      }
      case CUPTI_ACTIVITY_KIND_MEMSET: {
        const auto& fill = as<CUpti_ActivityMemset4>(record);
        return add_transfer(fill, fill.correlationId, "Memset", GpuCategory::kMemset);
      }
      case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        return add_wait(as<CUpti_ActivitySynchronization>(record));
      case CUPTI_ACTIVITY_KIND_MEMORY2:
        return add_memory(as<CUpti_ActivityMemory3>(record));
      case CUPTI_ACTIVITY_KIND_OVERHEAD:
        add_overhead(as<CUpti_ActivityOverhead>(record));
        return free_overhead_data(record);
      case CUPTI_ACTIVITY_KIND_DEVICE:
        return add_device(as<CUpti_ActivityDevice4>(record));
      default:  // A kind that the application turned on.
        return;
    }
  }

  void lose(GpuLoss why) { ++losses_[static_cast<std::size_t>(why)]; }

  void finish() const {
    activity.work_delivered += work_;
    for (std::size_t why = 0; why < std::size(losses_); ++why) {
      if (losses_[why] != 0) send(wire::kGpuLost, losses_[why], static_cast<std::uint8_t>(why));
    }
  }

 private:
  bool convert(std::uint64_t start, std::uint64_t end, wire::GpuSpan& span) {
    if (start == 0 || end < start) {
      lose(GpuLoss::kIncomplete);
      return false;
    }
    if (!wall_clock.convert(start, now_ns_, span.start_ns) ||
        !wall_clock.convert(end, now_ns_, span.end_ns) || span.end_ns < span.start_ns) {
      lose(GpuLoss::kOtherClock);
      return false;
    }
    return true;
  }

  template <typename GetText>
  wire::RecordHeader header(wire::GpuKind kind, std::uint64_t key, GpuCategory category,
                            const GetText& get_text) {
    const auto id = static_cast<std::uint32_t>(key * 0x9e3779b97f4a7c15 >> 32);
    std::uint64_t& sent = sent_names_[wire::gpu_name_slot(id)];
    if (sent != key) {
      sent = key;
      const char* text = get_text();
      thread_.append(wire::RecordHeader{.kind = wire::kGpuName,
                                        .flags = static_cast<std::uint8_t>(category),
                                        .value = id,
                                        .ticks = now_ticks()},
                     text);
    }
    return {.kind = kind, .value = id, .ticks = now_ticks()};
  }

  wire::RecordHeader header(wire::GpuKind kind, const char* name, GpuCategory category) {
    return header(kind, reinterpret_cast<std::uintptr_t>(name), category, [=] { return name; });
  }

  static const char* name_of(const CUpti_ActivityAPI& call) {
    if (call.kind == CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API) return "Internal launch";
    const bool is_runtime = call.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
    const char* name = nullptr;
    library.get_callback_name(is_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API,
                              call.cbid, &name);
    return name != nullptr ? name : "(unknown CUDA call)";
  }

  void add_call(const CUpti_ActivityAPI& call) {
    if (call.threadId == flusher_thread_) {
      if (call.cbid == CUPTI_DRIVER_TRACE_CBID_cuDriverGetVersion) ++activity.probes_delivered;
      return;
    }
    if (is_trivial(call)) return;
    wire::GpuCall out{.correlation = call.correlationId, .thread = call.threadId};
    if (!convert(call.start, call.end, out.span)) return;
    const std::uint64_t key = 1ULL << 63 | std::uint64_t{call.kind} << 32 | call.cbid;
    const GpuCategory category = call.kind == CUPTI_ACTIVITY_KIND_RUNTIME
                                     ? GpuCategory::kRuntimeCall
                                     : GpuCategory::kDriverCall;
    out.header = header(wire::kGpuCall, key, category, [&] { return name_of(call); });
    out.header.flags = fault_flags(call);
    thread_.append(out);
  }

  template <typename Record>
  bool describe_work(const Record& record, std::uint32_t call, wire::GpuWork& work) {
    work = {.bytes = -1,
            .correlation = call,
            .device = record.deviceId,
            .stream = record.streamId,
            .graph = record.graphId};
    if (activity.wants_unfinished && (record.start == 0 || record.end < record.start)) {
      work.span = {now_ns_, now_ns_};
      work.header.flags = wire::kGpuUnfinished;
      ++activity.unfinished_delivered;
      return true;
    }
    ++work_;
    return convert(record.start, record.end, work.span);
  }

  static void name_work(wire::GpuWork& work, wire::RecordHeader named) {
    named.flags = work.header.flags;
    work.header = named;
  }

  void add_kernel(const CUpti_ActivityKernel9& kernel) {
    wire::GpuKernel out{};
    if (!describe_work(kernel, kernel.correlationId, out)) return;
    out.grid = {kernel.gridX, kernel.gridY, kernel.gridZ};
    out.block = {kernel.blockX, kernel.blockY, kernel.blockZ};
    out.registers = kernel.registersPerThread;
    out.static_shared_bytes = kernel.staticSharedMemory;
    out.dynamic_shared_bytes = kernel.dynamicSharedMemory;
    const char* name = kernel.name != nullptr ? kernel.name : "(unnamed kernel)";
    name_work(out, header(wire::kGpuKernel, name, GpuCategory::kKernel));
    thread_.append(out);
  }

  template <typename Record>
  void add_transfer(const Record& record, std::uint32_t call, const char* name,
                    GpuCategory category) {
    wire::GpuWork out;
    if (!describe_work(record, call, out)) return;
    out.bytes = static_cast<std::int64_t>(record.bytes);
    name_work(out, header(wire::kGpuWork, name, category));
    thread_.append(out);
  }

  void add_wait(const CUpti_ActivitySynchronization& wait) {
    wire::GpuEffect out{.bytes = -1, .correlation = wait.correlationId};
    if (!convert(wait.start, wait.end, out.span)) return;
    out.header = header(wire::kGpuEffect, pick(kWaitNames, wait.type), GpuCategory::kSync);
    thread_.append(out);
  }

  void add_memory(const CUpti_ActivityMemory3& memory) {
    wire::GpuEffect out{.bytes = static_cast<std::int64_t>(memory.bytes),
                        .correlation = memory.correlationId};
    if (!convert(memory.timestamp, memory.timestamp, out.span)) return;
    const bool frees = memory.memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
    const char* name = pick(frees ? kReleaseNames : kAllocationNames, memory.memoryKind);
    out.header = header(wire::kGpuEffect, name, GpuCategory::kMemory);
    thread_.append(out);
  }

  [[nodiscard]] bool is_beside_application(const CUpti_ActivityOverhead& overhead) const {
    constexpr int kBufferFlush = 1, kBufferRequest = 7;
    const std::uint32_t thread = overhead.objectId.pt.threadId;
    const int kind = overhead.overheadKind >> 16;
    return thread == flusher_thread_ ||
           (thread == worker_thread && (kind == kBufferFlush || kind == kBufferRequest));
  }

  void add_overhead(const CUpti_ActivityOverhead& overhead) {
    const bool has_thread = overhead.objectKind == CUPTI_ACTIVITY_OBJECT_THREAD;
    wire::GpuCall out{.thread = has_thread ? overhead.objectId.pt.threadId : 0};
    if (has_thread && is_beside_application(overhead)) return;
    if (!convert(overhead.start, overhead.end, out.span)) return;
    const OverheadName& name = overhead.overheadKind == CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER
                                   ? kJitCompilation
                                   : pick(kOverheadNames, overhead.overheadKind >> 16);
    out.header = header(wire::kGpuCall, name.text, name.category);
    thread_.append(out);
  }

  // From CUDA 12.4 on the record ends in memory that its reader must free. Older headers lack it.
  static void free_overhead_data(const CUpti_Activity& record) {
    struct Overhead3 {
      CUpti_ActivityOverhead first;
      std::uint32_t correlation, reserved;
      void* data;
    };
    if (library.version >= kCuda12_4) std::free(as<Overhead3>(record).data);
  }

  // The name is left alone: releases differ on who frees it, and there is one per device.
  void add_device(const CUpti_ActivityDevice4& device) {
    if (device.isCudaVisible == 0) return;
    const bool is_instance = device.isMigEnabled != 0;
    wire::GpuDevice out{.header = {.kind = wire::kGpuDevice, .value = device.id}};
    out.header.flags = is_instance ? wire::kGpuIsMigInstance : 0;
    out.header.ticks = now_ticks();
    std::memcpy(out.uuid.data(), is_instance ? &device.migUuid : &device.uuid, out.uuid.size());
    thread_.append(out, device.name != nullptr ? device.name : "");
  }

  Thread& thread_;
  std::int64_t now_ns_ = wire::clock_ns();
  std::uint32_t flusher_thread_ = activity.flusher_thread.load();
  std::uint32_t losses_[static_cast<std::size_t>(GpuLoss::kUnreadable) + 1] = {};
  std::uint64_t work_ = 0;
  std::uint64_t sent_names_[wire::kGpuNameSlots] = {};
};

void CUPTIAPI give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
  const ErrnoGuard guard;
  // A burst of launches need not wait for the period's end: each buffer costs its thread some 90
  // us.
  const std::size_t wanted = std::max(buffer_bytes.load(), size_for(activity.bytes_delivered));
  *buffer = static_cast<std::uint8_t*>(std::malloc(wanted));
  *bytes = *buffer != nullptr ? wanted : 0;
  *max_records = 0;
}

void translate_buffer(std::uint8_t* buffer, std::size_t bytes) {
  CUpti_Activity* record = nullptr;
  Thread* thread = this_thread();
  if (thread == nullptr) {
    std::uint64_t records = 0;
    while (library.get_next_record(buffer, bytes, &record) == CUPTI_SUCCESS) ++records;
    return count_lost(records - std::min<std::uint64_t>(records, 1));  // One is counted already.
  }
  wall_clock.refresh();
  Translator translator(*thread);
  CUptiResult result = CUPTI_SUCCESS;
  while ((result = library.get_next_record(buffer, bytes, &record)) == CUPTI_SUCCESS) {
    translator.translate(*record);
  }
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) translator.lose(GpuLoss::kUnreadable);
  translator.finish();
}

void CUPTIAPI take_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t used_bytes) {
  const ErrnoGuard guard;
  if (getpid() == activity.pid) {  // A forked child's copy holds its parent's records.
    const auto thread = static_cast<std::uint32_t>(syscall(SYS_gettid));
    if (thread != activity.flusher_thread) worker_thread = thread;
    if (buffer != nullptr && used_bytes != 0) translate_buffer(buffer, used_bytes);
    activity.bytes_delivered += used_bytes;
    count_dropped_records(context, stream);
  }
  std::free(buffer);
}

}  // namespace

CUptiResult register_buffer_callbacks() {
  wall_clock.start();
  adapt_buffer_size();
  return library.register_callbacks(give_buffer, take_buffer);
}

void disable_trivial_calls() {
  if (library.enable_runtime_call == nullptr || library.enable_driver_call == nullptr) return;
  for (const CUpti_CallbackId id : kTrivialRuntimeCalls) library.enable_runtime_call(id, 0);
  for (const CUpti_CallbackId id : kTrivialDriverCalls) library.enable_driver_call(id, 0);
}

void adapt_buffer_size() {
  const std::size_t wanted = size_for(activity.bytes_delivered.exchange(0));
  constexpr std::int64_t kMostAsked = 64 << 20;
  const std::size_t asked = std::clamp<std::int64_t>(control().gpu.buffer_bytes, 0, kMostAsked);
  buffer_bytes = std::max({wanted, asked / kBufferStep * kBufferStep, kBufferStep});
}

void count_dropped_records(CUcontext context, std::uint32_t stream) {
  std::size_t dropped = 0;
  if (library.get_dropped_records(context, stream, &dropped) != CUPTI_SUCCESS || dropped == 0) {
    return;
  }
  activity.has_dropped = true;
  send(wire::kGpuLost, std::min<std::size_t>(dropped, UINT32_MAX),
       static_cast<std::uint8_t>(GpuLoss::kDropped));
}

void send(wire::GpuKind kind, std::uint32_t value, std::uint8_t flags) {
  if (Thread* thread = this_thread()) {
    thread->append(
        wire::RecordHeader{.kind = kind, .flags = flags, .value = value, .ticks = now_ticks()}, {});
  }
}

}  // namespace rankscope::recorder::cupti
