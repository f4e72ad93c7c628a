// CUDA's entry point, which the driver calls from within cuInit.
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <unistd.h>

#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/cupti/activity.hpp"
#include "runtime/recorder/cupti/flusher.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::cupti {
namespace {

// CUPTI_CB_DOMAIN_STATE and what goes with it, which the first headers of CUDA 12 lack.
constexpr int kStateDomain = 6;
constexpr CUpti_CallbackId kFatalError = 1;
struct StateNotice {
  CUptiResult result;
  const char* message;
};

void on_fatal_error(const StateNotice& notice) {
  abandon_flusher();
  note_formatted("cupti-failed", "GPU data stops early: CUPTI shut itself down (%s)",
                 notice.message != nullptr ? notice.message : describe(notice.result));
}

void CUPTIAPI on_callback(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data) {
  const ErrnoGuard guard;
  if (getpid() != activity.pid) return;
  if (static_cast<int>(domain) == kStateDomain) {
    return on_fatal_error(*static_cast<const StateNotice*>(data));
  }
  const bool enters = static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_ENTER;
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    // Activity stays on, and the agent keeps what lies between: turning it off can deadlock.
    if (id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart && !enters) send(wire::kGpuProfiler, 1);
    if (id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStop && enters) send(wire::kGpuProfiler, 0);
  } else if (id == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020 && enters) {
    library.flush_all(0);
  }
}

void enable_callbacks() {
  const auto enable = [](int domain, CUpti_CallbackId id) {
    library.enable_callback(1, library.subscriber, static_cast<CUpti_CallbackDomain>(domain), id);
  };
  enable(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuProfilerStart);
  enable(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop);
  enable(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020);
  enable(kStateDomain, kFatalError);
}

void enable_activity() {
  struct Kind {
    CUpti_ActivityKind kind;
    const char* what;  // nullptr where the profile can do without it
  };
  constexpr Kind kKinds[] = {
      {CUPTI_ACTIVITY_KIND_DEVICE, nullptr},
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
  for (const Kind& kind : kKinds) {
    const CUptiResult result = library.enable(kind.kind);
    if (result != CUPTI_SUCCESS && kind.what != nullptr) {
      note_formatted("cupti-refused", "CUPTI refused to record %s: %s", kind.what,
                     describe(result));
    }
  }
}

void start() {
  activity.pid = getpid();
  if (!subscribe(on_callback)) return;
  CUptiResult result = library.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (result == CUPTI_SUCCESS) result = register_buffer_callbacks();
  if (result != CUPTI_SUCCESS) {
    note_formatted("cupti-failed", "no GPU data: CUPTI could not be set up (%s)", describe(result));
    library.unsubscribe(library.subscriber);
    return;
  }
  if (library.version >= kCuda13_3) {
    note_formatted("cupti-untested", "CUPTI %u is newer than any whose records rankscope knows",
                   library.version);
  }
  send(wire::kGpuStarted, library.version);
  enable_callbacks();
  enable_activity();
  disable_trivial_calls();
  start_flusher();
}

}  // namespace

// Gives 1 whatever happens: CUDA must start as it would without us.
RANKSCOPE_EXPORT int InitializeInjection() {
  const ErrnoGuard guard;
  if (claim_injection()) start();
  return 1;
}

}  // namespace rankscope::recorder::cupti
