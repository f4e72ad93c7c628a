// The stand-in for libcuda.
#include <cuda.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "tests/support/simulated_cuda/simulation.hpp"

namespace simulated {
namespace {

std::atomic<bool> is_initialised = false;

// A UUID ends in the last letter of the node's name and the GPU's own number.
Device device_of_node(int number) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  Device device{.pci =
                    number == 0 ? "0000:3B:00.0" : "0000:AF:0" + std::to_string(number - 1) + ".0"};
  device.uuid.fill('\xab');
  device.uuid[14] = std::string(host.data()).back();
  device.uuid[15] = static_cast<char>(number);
  return device;
}

void inject() {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* tool = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
  if (tool == nullptr) return;
  const auto entry = reinterpret_cast<int (*)()>(dlsym(tool, "InitializeInjection"));
  if (entry == nullptr || entry() != 1) broke_rule("InitializeInjection must give 1");
}

template <typename Answer>
CUresult query(std::uint32_t id, CUdevice device, const Answer& answer) {
  if (!is_initialised) return CUDA_ERROR_NOT_INITIALIZED;
  const Call call(Activity::kDriverCall, id);
  answer(devices().at(device));
  return CUDA_SUCCESS;
}

}  // namespace

Hooks hooks{};
Deliveries deliveries{};
thread_local bool in_callback = false;

std::uint64_t now_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void broke_rule(const char* rule) {
  std::fprintf(stderr, "simulated CUDA: the tool broke a rule: %s\n", rule);
  std::abort();
}

const std::vector<Device>& devices() {
  static const auto* const visible = [] {
    const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
    auto* found = new std::vector<Device>;
    for (const char digit : std::string(list != nullptr ? list : "0,1")) {
      if (digit != ',') found->push_back(device_of_node(digit - '0'));
    }
    return found;
  }();
  return *visible;
}

void initialise() {
  static std::once_flag once;
  std::call_once(once, [] {
    inject();
    for (std::uint32_t id = 0; id < devices().size(); ++id) {
      record({.kind = Activity::kDevice, .device = id});
    }
    is_initialised = true;
  });
}

void record(const Activity& activity) {
  static std::atomic<bool> has_context = false;
  if (activity.runs_on_gpu() && hooks.call_back != nullptr && !has_context.exchange(true))
    hooks.call_back(Activity::kContext, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, false);
  if (hooks.record != nullptr) hooks.record(activity);
}

Call::Call(Activity::Kind domain, std::uint32_t id, std::uint32_t shared_correlation)
    : activity_{.kind = domain, .type = id, .correlation = shared_correlation} {
  static std::atomic<std::uint32_t> next_correlation = 1;
  if (in_callback) broke_rule("CUDA may not be called from a callback");
  if (domain == Activity::kRuntimeCall) initialise();
  if (shared_correlation == 0) activity_.correlation = next_correlation++;
  if (hooks.call_back != nullptr) hooks.call_back(domain, id, true);
  activity_.start_ns = now_ns();
}

Call::~Call() {
  activity_.end_ns = now_ns();
  record(activity_);
  if (hooks.call_back != nullptr) hooks.call_back(activity_.kind, activity_.type, false);
}

}  // namespace simulated

using simulated::Device;
using simulated::query;

CUresult cuDriverGetVersion(int* version) {
  return query(CUPTI_DRIVER_TRACE_CBID_cuDriverGetVersion, 0,
               [&](const Device&) { *version = CUDA_VERSION; });
}

CUresult cuDeviceGetCount(int* count) {
  return query(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount, 0,
               [&](const Device&) { *count = static_cast<int>(simulated::devices().size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return query(CUPTI_DRIVER_TRACE_CBID_cuDeviceGet, ordinal,
               [&](const Device&) { *device = ordinal; });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return query(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetUuid_v2, device,
               [&](const Device& it) { std::memcpy(uuid, it.uuid.data(), it.uuid.size()); });
}

CUresult cuDeviceGetPCIBusId(char* text, int bytes, CUdevice device) {
  return query(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetPCIBusId, device,
               [&](const Device& it) { std::snprintf(text, bytes, "%s", it.pci.c_str()); });
}

CUresult cuDeviceGetName(char* text, int bytes, CUdevice device) {
  return query(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetName, device,
               [&](const Device&) { std::snprintf(text, bytes, "%s", simulated::kModel); });
}
