// Builds records from the newest structs of one release's headers, as that release's CUPTI does.
// Every byte that is not set is junk, so that reading the wrong field shows.
#include "tests/support/simulated_cuda/records.hpp"

#include <cupti_version.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace simulated {
namespace {

#if CUPTI_API_VERSION >= 130100
using Kernel = CUpti_ActivityKernel11;
#elif CUPTI_API_VERSION >= 130000
using Kernel = CUpti_ActivityKernel10;
#else
using Kernel = CUpti_ActivityKernel9;
#endif

#if CUPTI_API_VERSION >= 26
using Copy = CUpti_ActivityMemcpy6;
using Wait = CUpti_ActivitySynchronization2;
#else
using Copy = CUpti_ActivityMemcpy5;
using Wait = CUpti_ActivitySynchronization;
#endif

#if CUPTI_API_VERSION >= 24
using Memory = CUpti_ActivityMemory4;
#else
using Memory = CUpti_ActivityMemory3;
#endif

#if CUPTI_API_VERSION >= 22
using Overhead = CUpti_ActivityOverhead3;
#else
using Overhead = CUpti_ActivityOverhead;
#endif

#if CUPTI_API_VERSION >= 130200
using DeviceRecord = CUpti_ActivityDevice6;
#elif CUPTI_API_VERSION >= 20
using DeviceRecord = CUpti_ActivityDevice5;
#else
using DeviceRecord = CUpti_ActivityDevice4;
#endif

struct Layout {
  CUpti_ActivityKind kind;
  std::size_t bytes;
};

// In the order of Activity::Kind.
constexpr Layout kLayouts[] = {
    {CUPTI_ACTIVITY_KIND_RUNTIME, sizeof(CUpti_ActivityAPI)},
    {CUPTI_ACTIVITY_KIND_DRIVER, sizeof(CUpti_ActivityAPI)},
    {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, sizeof(Kernel)},
    {CUPTI_ACTIVITY_KIND_MEMCPY, sizeof(Copy)},
    {CUPTI_ACTIVITY_KIND_MEMCPY2, sizeof(CUpti_ActivityMemcpyPtoP4)},
    {CUPTI_ACTIVITY_KIND_MEMSET, sizeof(CUpti_ActivityMemset4)},
    {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, sizeof(Wait)},
    {CUPTI_ACTIVITY_KIND_MEMORY2, sizeof(Memory)},
    {CUPTI_ACTIVITY_KIND_MEMORY2, sizeof(Memory)},
    {CUPTI_ACTIVITY_KIND_OVERHEAD, sizeof(Overhead)},
    {CUPTI_ACTIVITY_KIND_DEVICE, sizeof(DeviceRecord)},
};

template <typename RingRecord>
RingRecord& timed(const Activity& activity, std::uint8_t* place) {
  auto& record = *reinterpret_cast<RingRecord*>(place);
  record.start = activity.start_ns;
  record.end = activity.end_ns;
  if constexpr (requires { record.correlationId; }) record.correlationId = activity.correlation;
  if constexpr (requires { record.bytes; }) record.bytes = activity.bytes;
  if constexpr (requires { record.copyKind; }) record.copyKind = activity.type;
  if constexpr (requires { record.graphId; }) {
    record.deviceId = activity.device;
    record.streamId = activity.stream;
    record.graphId = activity.graph;
  }
  if constexpr (requires { record.overheadData; }) record.overheadData = std::malloc(16);
  return record;
}

void write_kernel(const Activity& activity, std::uint8_t* place) {
  auto& kernel = timed<Kernel>(activity, place);
  kernel.name = activity.name.c_str();
  kernel.gridX = activity.grid[0];
  kernel.gridY = activity.grid[1];
  kernel.gridZ = activity.grid[2];
  kernel.blockX = activity.block[0];
  kernel.blockY = activity.block[1];
  kernel.blockZ = activity.block[2];
  kernel.registersPerThread = kRegisters;
  kernel.staticSharedMemory = kStaticSharedBytes;
  kernel.dynamicSharedMemory = static_cast<std::int32_t>(activity.bytes);
}

void write_memory(const Activity& activity, Memory& memory) {
  memory.memoryOperationType = activity.kind == Activity::kRelease
                                   ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE
                                   : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
  memory.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  memory.correlationId = activity.correlation;
  memory.bytes = activity.bytes;
  memory.timestamp = activity.start_ns;
}

void write_device(const Activity& activity, DeviceRecord& device) {
  device.id = activity.device;
  std::memcpy(&device.uuid, devices().at(activity.device).uuid.data(), sizeof(device.uuid));
  device.name = kModel;
  device.isCudaVisible = 1;
  device.isMigEnabled = 0;
}

}  // namespace

CUpti_ActivityKind kind_of(const Activity& activity) { return kLayouts[activity.kind].kind; }

std::size_t record_bytes(const Activity& activity) { return kLayouts[activity.kind].bytes; }

void write_record(const Activity& activity, std::uint32_t thread, std::uint8_t* place) {
  std::memset(place, 0x5a, record_bytes(activity));
  reinterpret_cast<CUpti_Activity*>(place)->kind = kind_of(activity);
  switch (activity.kind) {
    case Activity::kRuntimeCall:
    case Activity::kDriverCall: {
      auto& call = timed<CUpti_ActivityAPI>(activity, place);
      call.cbid = activity.type;
      call.returnValue = activity.error;
      call.processId = getpid();
      call.threadId = thread;
      return;
    }
    case Activity::kKernel:
      return write_kernel(activity, place);
    case Activity::kCopy: {
      // The driver's id names a call that has no record, so only the runtime's leads anywhere.
      auto& copy = timed<Copy>(activity, place);
      copy.runtimeCorrelationId = activity.correlation;
      copy.correlationId = ~activity.correlation;
      return;
    }
    case Activity::kPeerCopy:
      timed<CUpti_ActivityMemcpyPtoP4>(activity, place);
      return;
    case Activity::kMemset:
      timed<CUpti_ActivityMemset4>(activity, place);
      return;
    case Activity::kWait:
      timed<Wait>(activity, place).type =
          static_cast<CUpti_ActivitySynchronizationType>(activity.type);
      return;
    case Activity::kAllocation:
    case Activity::kRelease:
      return write_memory(activity, *reinterpret_cast<Memory*>(place));
    case Activity::kOverhead: {
      auto& overhead = timed<Overhead>(activity, place);
      overhead.overheadKind = static_cast<CUpti_ActivityOverheadKind>(activity.type);
      overhead.objectKind = CUPTI_ACTIVITY_OBJECT_THREAD;
      overhead.objectId.pt = {static_cast<std::uint32_t>(getpid()), thread};
      return;
    }
    case Activity::kDevice:
      return write_device(activity, *reinterpret_cast<DeviceRecord*>(place));
    case Activity::kContext:
      return;
  }
}

}  // namespace simulated
