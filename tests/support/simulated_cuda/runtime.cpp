// The stand-in for libcudart: as much of it as the tests' programs use. No code runs and no byte
// moves. A kernel lasts as many nanoseconds as its first argument says, and a program that was not
// built by nvcc passes a kernel's name in place of its address. A kernel called `stray` faults.
#include <cuda_runtime_api.h>
#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/support/simulated_cuda/simulation.hpp"

using simulated::Activity;
using simulated::Call;
using simulated::now_ns;

#define RUNTIME_CALL(name) Call call(Activity::kRuntimeCall, CUPTI_RUNTIME_TRACE_CBID_##name)

// NOLINTBEGIN(readability-identifier-naming): CUDA's names for its handles
struct CUgraph_st {
  std::vector<Activity> nodes;
};

struct CUstream_st {
  std::uint32_t id = 0, device = 0;
  std::uint64_t busy_until_ns = 0;
  CUgraph_st* capture = nullptr;
};

struct CUevent_st {
  std::uint64_t time_ns = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr std::uint64_t kLatencyNs = 5000, kNeverNs = 1'000'000'000'000'000;
constexpr std::uint32_t kFirstStreamId = 7;

struct State {
  std::mutex mutex;
  std::map<const void*, std::string> kernels;
  std::map<void*, std::size_t> allocations;
  std::array<CUstream_st, 64> streams;  // The first two are the devices' default streams.
  std::uint32_t stream_count = 2;
  std::uint64_t idle_at_ns = 0;
  bool has_launched = false, has_faulted = false;
};

State& state() {
  static auto* const state = new State;
  return *state;
}

struct Launch {
  dim3 grid, block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};
thread_local Launch pushed_launch;
thread_local std::uint32_t current_device = 0;

CUstream_st& resolve(cudaStream_t stream) {
  if (stream != nullptr) return *stream;
  CUstream_st& first = state().streams.at(current_device);
  first.id = kFirstStreamId + current_device;
  first.device = current_device;
  return first;
}

// `work` comes with its length in end_ns.
cudaError_t enqueue(Activity work, const Call& call, cudaStream_t handle) {
  {
    const std::lock_guard lock(state().mutex);
    CUstream_st& stream = resolve(handle);
    if (stream.capture != nullptr) {
      stream.capture->nodes.push_back(work);
      return cudaSuccess;
    }
    if (work.name.find("stray") != std::string::npos) {
      state().has_faulted = true;
      work.end_ns = kNeverNs;
    }
    work.start_ns = std::max(now_ns() + kLatencyNs, stream.busy_until_ns);
    stream.busy_until_ns = work.end_ns += work.start_ns;
    state().idle_at_ns = std::max(state().idle_at_ns, work.end_ns);
    work.correlation = call.correlation();
    work.device = stream.device;
    work.stream = stream.id;
  }
  simulated::record(work);
  return cudaSuccess;
}

cudaError_t transfer(Activity::Kind kind, std::uint32_t type, std::size_t bytes, const Call& call,
                     cudaStream_t stream) {
  return enqueue({.kind = kind, .type = type, .end_ns = 1000 + bytes / 16, .bytes = bytes}, call,
                 stream);
}

// The waiting thread, in a record of its own.
void spend(Activity::Kind kind, std::uint32_t type, std::uint64_t until_ns, const Call& call) {
  const std::uint64_t start_ns = now_ns();
  if (until_ns > start_ns)
    std::this_thread::sleep_for(std::chrono::nanoseconds(until_ns - start_ns));
  simulated::record({kind, type, start_ns, now_ns(), call.correlation()});
}

std::uint64_t read_locked(const std::uint64_t& time_ns) {
  const std::lock_guard lock(state().mutex);
  return time_ns;
}

cudaError_t change_memory(Activity::Kind kind, std::size_t bytes, const Call& call) {
  const std::uint64_t time_ns = now_ns();
  simulated::record({.kind = kind,
                     .start_ns = time_ns,
                     .end_ns = time_ns,
                     .correlation = call.correlation(),
                     .bytes = bytes});
  return cudaSuccess;
}

std::array<int, 3> sizes(dim3 size) {
  return {static_cast<int>(size.x), static_cast<int>(size.y), static_cast<int>(size.z)};
}

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  RUNTIME_CALL(cudaGetDeviceCount_v3020);
  *count = static_cast<int>(simulated::devices().size());
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  RUNTIME_CALL(cudaSetDevice_v3020);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  RUNTIME_CALL(cudaGetDeviceProperties_v3020);
  *properties = {};
  std::memcpy(&properties->uuid, simulated::devices().at(device).uuid.data(), sizeof(cudaUUID_t));
  std::strncpy(properties->name, simulated::kModel, sizeof(properties->name) - 1);
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t /*error*/) { return "a simulated error"; }

cudaError_t cudaGetLastError() {
  RUNTIME_CALL(cudaGetLastError_v3020);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  RUNTIME_CALL(cudaMalloc_v3020);
  *address = new char;
  state().allocations[*address] = bytes;
  return change_memory(Activity::kAllocation, bytes, call);
}

cudaError_t cudaFree(void* address) {
  RUNTIME_CALL(cudaFree_v3020);
  const std::size_t bytes = state().allocations.extract(address).mapped();
  delete static_cast<char*>(address);
  return change_memory(Activity::kRelease, bytes, call);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  RUNTIME_CALL(cudaStreamCreate_v3020);
  const std::lock_guard lock(state().mutex);
  const std::uint32_t place = state().stream_count++;
  *stream = &(state().streams.at(place) = {kFirstStreamId + place, current_device});
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* /*to*/, const void* /*from*/, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  RUNTIME_CALL(cudaMemcpyAsync_v3020);
  constexpr std::array kKinds{CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                              CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD};
  return transfer(Activity::kCopy, kKinds.at(kind), bytes, call, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* /*to*/, int /*to_device*/, const void* /*from*/,
                                int /*from_device*/, std::size_t bytes, cudaStream_t stream) {
  RUNTIME_CALL(cudaMemcpyPeerAsync_v4000);
  return transfer(Activity::kPeerCopy, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, bytes, call, stream);
}

cudaError_t cudaMemsetAsync(void* /*to*/, int /*value*/, std::size_t bytes, cudaStream_t stream) {
  RUNTIME_CALL(cudaMemsetAsync_v3020);
  return transfer(Activity::kMemset, 0, bytes, call, stream);
}

// The first launch loads its kernel, inside a driver call that shares the launch's correlation.
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  RUNTIME_CALL(cudaLaunchKernel_v7000);
  std::unique_lock lock(state().mutex);
  const bool is_first = !std::exchange(state().has_launched, true);
  lock.unlock();
  if (is_first) {
    const Call inner(Activity::kDriverCall, CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData,
                     call.correlation());
    spend(Activity::kOverhead, CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER, now_ns() + 100'000, call);
    spend(Activity::kOverhead, CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION, 0, call);
  }
  const auto registered = state().kernels.find(kernel);
  return enqueue({.kind = Activity::kKernel,
                  .end_ns = std::max<std::uint64_t>(*static_cast<std::uint64_t*>(arguments[0]), 1),
                  .bytes = shared_bytes,
                  .name = registered != state().kernels.end() ? registered->second
                                                              : static_cast<const char*>(kernel),
                  .grid = sizes(grid),
                  .block = sizes(block)},
                 call, stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  RUNTIME_CALL(cudaStreamSynchronize_v3020);
  spend(Activity::kWait, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE,
        read_locked(resolve(stream).busy_until_ns), call);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  RUNTIME_CALL(cudaDeviceSynchronize_v3020);
  if (state().has_faulted) {
    call.fail(cudaErrorIllegalAddress);
    return cudaErrorIllegalAddress;
  }
  spend(Activity::kWait, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE,
        read_locked(state().idle_at_ns), call);
  return cudaSuccess;
}

// CUPTI gives a query the record of a wait.
cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) {
  RUNTIME_CALL(cudaStreamQuery_v3020);
  spend(Activity::kWait, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, 0, call);
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  RUNTIME_CALL(cudaDeviceReset_v3020);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  RUNTIME_CALL(cudaEventCreate_v3020);
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  RUNTIME_CALL(cudaEventRecord_v3020);
  event->time_ns = std::max(now_ns(), read_locked(resolve(stream).busy_until_ns));
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  RUNTIME_CALL(cudaEventElapsedTime_v3020);
  *ms = static_cast<float>(end->time_ns - start->time_ns) / 1e6F;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  RUNTIME_CALL(cudaStreamBeginCapture_v10000);
  stream->capture = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  RUNTIME_CALL(cudaStreamEndCapture_v10000);
  *graph = std::exchange(stream->capture, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  RUNTIME_CALL(cudaGraphInstantiate_v12000);
  for (Activity& node : graph->nodes) node.graph = 3;
  *instance = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  RUNTIME_CALL(cudaGraphLaunch_v10000);
  for (const Activity& node : reinterpret_cast<cudaGraph_t>(instance)->nodes) {
    enqueue(node, call, stream);
  }
  return cudaSuccess;
}

cudaError_t cudaProfilerStart() {
  RUNTIME_CALL(cudaProfilerStart_v4000);
  const Call inner(Activity::kDriverCall, CUPTI_DRIVER_TRACE_CBID_cuProfilerStart);
  return cudaSuccess;
}

cudaError_t cudaProfilerStop() {
  RUNTIME_CALL(cudaProfilerStop_v4000);
  const Call inner(Activity::kDriverCall, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop);
  return cudaSuccess;
}

// What the code that nvcc generates calls.

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
char __cudaInitModule(void** /*binary*/) { return 1; }

void __cudaRegisterFunction(void** /*binary*/, const char* address, char* name) {
  state().kernels[address] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  pushed_launch = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
  *grid = pushed_launch.grid;
  *block = pushed_launch.block;
  *shared_bytes = pushed_launch.shared_bytes;
  *stream = pushed_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* address) {
  *kernel = address;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
