// What the CUPTI source sends to the agent. CUPTI hands its records over late and in no order, so
// header.ticks tells only when that was. The times in the fields are CLOCK_MONOTONIC.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/wire/layout.hpp"

namespace rankscope::wire {

enum GpuKind : std::uint8_t {
  kGpuStarted = kFirstGpuKind,  // value: CUPTI's version
  kGpuFinished,  // nothing is left in CUPTI's buffers; value: 1 if the process goes on
  kGpuName,      // value: a name id; flags: GpuCategory; tail: the text
  kGpuCall,      // these four are the structs below; value: a name id
  kGpuEffect,
  kGpuWork,
  kGpuKernel,
  kGpuDevice,         // GpuDevice; value: its number; flags: GpuDeviceFlag; tail: its model
  kGpuDevicesListed,  // after the driver's devices; value: the driver's version, or 0
  kGpuLost,           // value: how many; flags: GpuLoss
  kGpuProfiler,       // value: 1 for cudaProfilerStart, 0 for cudaProfilerStop
  kGpuContext,        // a context was made, so the process may have GPU work from now on
};

// A name id holds for the thread that defined it, until it defines another in the same slot.
constexpr std::uint32_t kGpuNameSlots = 512;
constexpr std::uint32_t gpu_name_slot(std::uint32_t id) { return id % kGpuNameSlots; }

enum class GpuCategory : std::uint8_t {
  kRuntimeCall,
  kDriverCall,
  kDriverWork,
  kOverhead,
  kSync,
  kMemory,
  kKernel,
  kMemcpy,
  kMemset,
};

enum class GpuLoss : std::uint8_t { kDropped, kIncomplete, kOtherClock, kUnreadable };

struct GpuSpan {
  std::int64_t start_ns, end_ns;
};

// The errors after which a context runs nothing more. Runtime and driver number them alike.
struct GpuFault {
  std::uint32_t error;
  const char* what;
};
constexpr GpuFault kGpuFaults[] = {{214, "an uncorrectable ECC error"},
                                   {220, "an uncorrectable NVLink error"},
                                   {226, "a contained hardware error"},
                                   {700, "an illegal memory access"},
                                   {702, "a kernel that ran past the display's time limit"},
                                   {710, "a device-side assertion"},
                                   {714, "a corrupt or overflowing stack"},
                                   {715, "an illegal instruction"},
                                   {716, "a misaligned address"},
                                   {717, "an invalid address space"},
                                   {718, "an invalid program counter"},
                                   {719, "an unspecified launch failure"},
                                   {721, "a leak of tensor memory"}};

// Time that a host thread spent in CUDA. Its flags are 0, or 1 more than the row in kGpuFaults of
// the error that it returned.
struct GpuCall {
  RecordHeader header;
  GpuSpan span;
  std::uint32_t correlation;  // CUPTI's, or 0
  std::uint32_t thread;       // 0 where CUPTI names none
};

// A wait or an allocation, whose thread is known only through its call.
struct GpuEffect {
  RecordHeader header;
  GpuSpan span;
  std::int64_t bytes;
  std::uint32_t correlation, unused;
};

// In the flags of work that a forced flush found unfinished. Its span is the time of that flush.
constexpr std::uint8_t kGpuUnfinished = 1;

// Something that ran on a GPU.
struct GpuWork {
  RecordHeader header;
  GpuSpan span;
  std::int64_t bytes;
  std::uint32_t correlation, device, stream;
  std::uint32_t graph;  // 0 outside a graph
};

struct GpuKernel : GpuWork {
  std::array<std::int32_t, 3> grid, block;
  std::int32_t registers, static_shared_bytes, dynamic_shared_bytes, unused;
};

// CUPTI says which device a number means, and the driver where that device is.
enum GpuDeviceFlag : std::uint8_t { kGpuFromDriver = 1, kGpuIsMigInstance = 2 };

struct GpuDevice {
  RecordHeader header;
  std::array<std::uint8_t, 16> uuid;
  std::array<char, 16> pci;
};

}  // namespace rankscope::wire
