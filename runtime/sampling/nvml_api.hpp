// The part of NVML's binary interface that is used, so that building needs no NVIDIA header.
// tests/unit/sampling checks it against nvml.h where that is installed.
#pragma once

namespace rankscope::sampling::nvml {

using Status = int;
using Device = void*;

constexpr Status kSuccess = 0;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr unsigned kTextBytes = 96;
constexpr unsigned kMemoryVersion2 = 2U << 24U;

struct Utilization {
  unsigned gpu, memory;
};

struct Memory {
  unsigned long long total, free, used;
};

// Unlike the first version's, its `used` leaves out what the driver reserves.
struct Memory2 {
  unsigned version = sizeof(Memory2) | kMemoryVersion2;
  unsigned long long total = 0, reserved = 0, free = 0, used = 0;
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

}  // namespace rankscope::sampling::nvml
