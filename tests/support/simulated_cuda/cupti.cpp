// The stand-in for the part of libcupti that needs a driver. The rest, the iterator above all, is
// the real library's. It ends the process when the tool breaks one of CUPTI's documented rules.
//
// SIMULATED_CUPTI holds any of these words:
//   disorder     work and calls travel in separate buffers, backwards, and take turns to be late
//   zero-times   every tenth kernel has no times
//   other-clock  every tenth kernel is timed by another clock
//   drops        every tenth kernel is dropped
//   no-launches  launches have no record
//   no-devices   devices have no record
//   bad-record   the first buffer ends in a record of no known kind
//   fatal        CUPTI shuts down at the fiftieth kernel
//   in-use       another tool has subscribed
//   old-driver   CUPTI cannot start
//   no-memsets   one kind of activity is refused
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_result.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <csignal>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <utility>

#include "tests/support/simulated_cuda/records.hpp"

namespace simulated {
namespace {

struct Entry {
  Activity activity;
  std::uint32_t thread;
};

struct Buffer {
  std::uint64_t queue = 0;  // CUPTI 13 fills one buffer per thread
  std::uint8_t* memory = nullptr;
  std::size_t bytes = 0, used_bytes = 0;
  std::uint64_t complete_at_ns = 0;
  bool is_full = false, is_late = false;
  std::vector<Entry> entries;
};

struct State {
  std::recursive_mutex mutex;  // held during callbacks, as CUPTI's own locks may be
  const pid_t pid = getpid();
  const std::string faults = getenv("SIMULATED_CUPTI") != nullptr ? getenv("SIMULATED_CUPTI") : "";
  CUpti_CallbackFunc subscriber = nullptr;
  std::set<std::pair<int, CUpti_CallbackId>> callbacks;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  CUpti_TimestampCallbackFunc clock = nullptr;
  bool has_system_thread_ids = false, has_delivered = false, has_shut_down = false,
       was_released = false;
  std::bitset<128> kinds;
  std::set<std::pair<Activity::Kind, CUpti_CallbackId>> disabled_calls;
  std::list<Buffer> buffers;
  std::size_t kernels = 0, dropped = 0, buffers_made = 0;
};

State& state() {
  static auto* const state = new State;
  return *state;
}

thread_local bool may_flush = true;

bool has_fault(std::string_view name) { return state().faults.find(name) != std::string::npos; }

void require(bool holds, const char* rule) {
  if (!holds) broke_rule(rule);
}

template <typename Function>
void run_callback(bool allows_flush, const Function& function) {
  const bool was_in_callback = std::exchange(in_callback, true);
  const bool could_flush = std::exchange(may_flush, allows_flush);
  function();
  may_flush = could_flush;
  in_callback = was_in_callback;
}

template <typename Function>
Function* real(Function* /*ours*/, const char* name) {
  static void* const library = dlopen(REAL_CUPTI, RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, "the real libcupti must load");
  return reinterpret_cast<Function*>(dlsym(library, name));
}

void deliver(Buffer& buffer) {
  if (has_fault("disorder")) std::reverse(buffer.entries.begin(), buffer.entries.end());
  const std::uint64_t time_ns = now_ns();
  std::uint8_t* place = buffer.memory;
  for (auto& [activity, thread] : buffer.entries) {
    if (activity.runs_on_gpu() && activity.end_ns > time_ns)
      activity.start_ns = activity.end_ns = 0;
    write_record(activity, thread, place);
    place += record_bytes(activity);
  }
  if (has_fault("bad-record") && !std::exchange(state().has_delivered, true)) {
    std::memset(place - record_bytes(buffer.entries.back().activity), 0x7e, sizeof(std::uint32_t));
  }
  const std::uint64_t cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
  run_callback(
      false, [&] { state().complete(nullptr, 0, buffer.memory, buffer.bytes, buffer.used_bytes); });
  deliveries.cpu_ns += now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
  deliveries.records += buffer.entries.size();
  // A name need not outlive its delivery, and its address may come back as another's.
  for (Entry& entry : buffer.entries) entry.activity.name.assign(entry.activity.name.size(), '?');
}

template <typename Choose>
void deliver_if(const Choose& choose) {
  state().buffers.remove_if([&](Buffer& buffer) {
    if (!choose(buffer)) return false;
    deliver(buffer);
    return true;
  });
}

Buffer& buffer_with_room(std::uint64_t queue, std::size_t bytes) {
  for (Buffer& buffer : state().buffers) {
    if (buffer.queue != queue || buffer.is_full) continue;
    if (buffer.used_bytes + bytes <= buffer.bytes) return buffer;
    buffer.is_full = true;
  }
  const std::uint64_t time_ns = now_ns();
  deliver_if([&](const Buffer& buffer) {
    return buffer.is_full && !buffer.is_late && buffer.complete_at_ns <= time_ns;
  });
  Buffer buffer{.queue = queue,
                .is_late = has_fault("disorder") && ++state().buffers_made % 3 == 0};
  std::size_t max_records = 1;
  run_callback(false, [&] { state().request(&buffer.memory, &buffer.bytes, &max_records); });
  require(buffer.memory != nullptr && buffer.bytes >= bytes, "a buffer may not be declined");
  require(reinterpret_cast<std::uintptr_t>(buffer.memory) % 8 == 0, "buffers are aligned to 8");
  require(max_records == 0, "the number of records must be set");
  return state().buffers.emplace_front(std::move(buffer));
}

void shut_down() {
  state().kinds.reset();
  state().has_shut_down = true;
#if CUPTI_API_VERSION >= 22
  if (!state().callbacks.contains({CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR})) return;
  CUpti_StateData notice{};
  notice.notification = {CUPTI_ERROR_UNKNOWN, "simulated failure"};
  run_callback(false, [&] {
    state().subscriber(nullptr, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &notice);
  });
#endif
}

// False if the activity gets no record.
bool apply_faults(Activity& activity) {
  if (state().disabled_calls.contains({activity.kind, activity.type})) return false;
  if (activity.kind == Activity::kDevice) return !has_fault("no-devices");
  if (activity.kind == Activity::kRuntimeCall &&
      activity.type == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000) {
    return !has_fault("no-launches");
  }
  if (activity.kind != Activity::kKernel || ++state().kernels % 10 != 0) return true;
  if (has_fault("zero-times")) activity.start_ns = activity.end_ns = 0;
  if (has_fault("other-clock")) activity.start_ns = activity.end_ns = state().kernels;
  if (has_fault("fatal") && state().kernels == 50) shut_down();
  if (has_fault("drops")) ++state().dropped;
  return !has_fault("drops") && !state().has_shut_down;
}

void add_record(const Activity& given) {
  const std::lock_guard lock(state().mutex);
  Activity activity = given;
  if (!state().kinds[kind_of(activity)] || !apply_faults(activity)) return;
  const auto thread =
      static_cast<std::uint32_t>(state().has_system_thread_ids ? gettid() : pthread_self());
  const bool goes_apart = has_fault("disorder") && activity.kind > Activity::kDriverCall;
  Buffer& buffer = buffer_with_room(goes_apart ? 0 : thread, record_bytes(activity));
  buffer.used_bytes += record_bytes(activity);
  buffer.complete_at_ns = std::max(buffer.complete_at_ns, activity.end_ns);
  buffer.entries.push_back({std::move(activity), thread});
}

void call_back(Activity::Kind kind, std::uint32_t id, bool enters) {
  const CUpti_CallbackDomain domain = kind == Activity::kContext       ? CUPTI_CB_DOMAIN_RESOURCE
                                      : kind == Activity::kRuntimeCall ? CUPTI_CB_DOMAIN_RUNTIME_API
                                                                       : CUPTI_CB_DOMAIN_DRIVER_API;
  if (!state().callbacks.contains({domain, id})) return;
  const CUpti_CallbackData data{.callbackSite = enters ? CUPTI_API_ENTER : CUPTI_API_EXIT};
  run_callback(kind != Activity::kContext, [&] { state().subscriber(nullptr, domain, id, &data); });
}

bool takes_signals() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return sigismember(&blocked, SIGTERM) == 0;
}

}  // namespace
}  // namespace simulated

using simulated::has_fault;
using simulated::require;
using simulated::state;

#define REAL(name) static const auto real_function = simulated::real(name, #name)

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  REAL(cuptiGetVersion);
  return real_function(version);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  REAL(cuptiGetResultString);
  return real_function(result, text);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, std::uint32_t id, const char** name) {
  REAL(cuptiGetCallbackName);
  return real_function(domain, id, name);
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t bytes,
                                       CUpti_Activity** record) {
  REAL(cuptiActivityGetNextRecord);
  return real_function(buffer, bytes, record);
}

CUptiResult cuptiGetTimestamp(std::uint64_t* stamp) {
  REAL(cuptiGetTimestamp);
  const std::lock_guard lock(state().mutex);
  if (state().clock == nullptr) return real_function(stamp);
  *stamp = state().clock();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  const std::lock_guard lock(state().mutex);
  state().clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                           void* /*user*/) {
  if (has_fault("old-driver")) return CUPTI_ERROR_NOT_INITIALIZED;
  if (has_fault("in-use") || state().subscriber != nullptr) {
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  state().subscriber = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&state());
  simulated::hooks = {simulated::add_record, simulated::call_back};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*handle*/) {
  state().subscriber = nullptr;
  state().was_released = true;
  state().callbacks.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(std::uint32_t enables, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  require(enables != 0 && handle == reinterpret_cast<CUpti_SubscriberHandle>(&state()),
          "callbacks are enabled for a subscriber");
  state().callbacks.emplace(domain, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  require(state().kinds.none(), "the kind of thread id may not change while recording");
  state().has_system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  const std::lock_guard lock(state().mutex);
  require(state().subscriber != nullptr, "a tool subscribes first, or it may displace another");
  state().request = request;
  state().complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  require(state().request != nullptr, "buffer callbacks come before any kind of activity");
  require(state().clock == nullptr, "a clock callback zeroes kernel times in some releases");
  require(kind != CUPTI_ACTIVITY_KIND_KERNEL, "KERNEL serialises the application's kernels");
  if (kind == CUPTI_ACTIVITY_KIND_MEMSET && has_fault("no-memsets")) {
    return CUPTI_ERROR_NOT_COMPATIBLE;
  }
  const std::lock_guard lock(state().mutex);
  state().kinds.set(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const std::lock_guard lock(state().mutex);
  state().kinds.reset(kind);
  return CUPTI_SUCCESS;
}

#if CUPTI_API_VERSION >= 130000
static CUptiResult disable_call(simulated::Activity::Kind kind, CUpti_CallbackId id, bool enables) {
  require(!enables && state().kinds[simulated::kind_of({kind})],
          "enabling a kind overrides what was set for its calls");
  state().disabled_calls.emplace(kind, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, std::uint8_t enables) {
  return disable_call(simulated::Activity::kRuntimeCall, id, enables != 0);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, std::uint8_t enables) {
  return disable_call(simulated::Activity::kDriverCall, id, enables != 0);
}
#endif

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*stream*/,
                                              std::size_t* dropped) {
  const std::lock_guard lock(state().mutex);
  *dropped = std::exchange(state().dropped, 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flags) {
  require(getpid() == state().pid, "a forked child may not flush");
  require(simulated::may_flush, "only an API callback may flush");
  require(simulated::in_callback || state().was_released || !simulated::takes_signals(),
          "the tool's thread must leave signals to the application");
  const std::lock_guard lock(state().mutex);
  if (state().has_shut_down) return CUPTI_ERROR_NOT_INITIALIZED;
  if (state().request == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  const std::uint64_t time_ns = simulated::now_ns();
  simulated::deliver_if([&](simulated::Buffer& buffer) {
    if ((flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0) return true;
    return !std::exchange(buffer.is_late, false) && buffer.complete_at_ns <= time_ns;
  });
  return CUPTI_SUCCESS;
}
