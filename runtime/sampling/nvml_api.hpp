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

constexpr int kCoreTemperature = 0;
constexpr int kCorrectedErrors = 0, kUncorrectedErrors = 1, kSinceDriverLoad = 0;
constexpr unsigned long long kXidEvent = 0x8;
// Why clocks are held down.
constexpr unsigned long long kPowerCap = 0x4, kHardwareSlowdown = 0x8, kThermal = 0x20 | 0x40,
                             kPowerBrake = 0x80;
constexpr unsigned kNvlinkSentKib = 138, kNvlinkReceivedKib = 139, kInstantMilliwatts = 186;
constexpr unsigned kAllLinks = ~0U;
constexpr int kUnsignedIntValue = 1;

using EventSet = void*;

struct Event {
  Device device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};

struct FieldValue {
  unsigned field, scope;
  long long timestamp, latency;
  int type;
  Status status;
  unsigned long long value;
};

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
