// CUDA's entry point, which the driver calls from within cuInit.
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <unistd.h>

#include "runtime/recorder/cupti/absence.hpp"
#include "runtime/recorder/cupti/activity.hpp"
#include "runtime/recorder/cupti/flusher.hpp"
#include "runtime/recorder/cupti/hooks.hpp"
#include "runtime/recorder/cupti/kinds.hpp"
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
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) return send(wire::kGpuContext);
  const bool enters = static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_ENTER;
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    if (id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart && !enters) {
      send(wire::kGpuProfiler, 1);
      if (control().gpu.trigger == wire::Trigger::kCuda) open_window();
    }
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
  enable(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  enable(kStateDomain, kFatalError);
}

void start() {
  if (attach_process() == 0) return;
  if (is_under_nsight() || another_profiler_came()) return note_in_use();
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
  start_kinds();
  start_flusher();
  watch_for_other_profilers();
}

}  // namespace

// Gives 1 whatever happens: CUDA must start as it would without us.
RANKSCOPE_EXPORT int InitializeInjection() {
  const ErrnoGuard guard;
  if (claim_injection()) start();
  return 1;
}

}  // namespace rankscope::recorder::cupti
