// A stand-in for libnvidia-ml.so.1 with three simulated GPUs: one that answers everything, one that
// belongs to another job, and an old one without power, energy or the newer memory query.
// SIMULATED_NVML is "no-driver" or "slow" for those faults, or "first-is-anothers" to abort whoever
// opens that GPU. Where nvml.h is installed, it declares these functions, so the compiler checks
// them and the product meets the real layouts.
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/sampling/nvml_api.hpp"

namespace ours = rankscope::sampling::nvml;

#if __has_include(<nvml.h>)
#include <nvml.h>
static_assert(ours::kSuccess == NVML_SUCCESS && ours::kSmClock == NVML_CLOCK_SM &&
              ours::kMemoryClock == NVML_CLOCK_MEM && ours::Memory2{}.version == nvmlMemory_v2);
static_assert(ours::kTextBytes >= NVML_DEVICE_UUID_V2_BUFFER_SIZE);
static_assert(ours::kTextBytes >= NVML_DEVICE_NAME_V2_BUFFER_SIZE);
static_assert(sizeof(ours::Utilization) == sizeof(nvmlUtilization_t) &&
              sizeof(ours::Memory) == sizeof(nvmlMemory_t) &&
              sizeof(ours::PciInfo) == sizeof(nvmlPciInfo_t));
static_assert(sizeof(ours::Event) == sizeof(nvmlEventData_t) &&
              sizeof(ours::FieldValue) == sizeof(nvmlFieldValue_t));
static_assert(offsetof(ours::FieldValue, status) == offsetof(nvmlFieldValue_t, nvmlReturn));
static_assert(ours::kCoreTemperature == NVML_TEMPERATURE_GPU &&
              ours::kSinceDriverLoad == NVML_VOLATILE_ECC &&
              ours::kUncorrectedErrors == NVML_MEMORY_ERROR_TYPE_UNCORRECTED &&
              ours::kXidEvent == nvmlEventTypeXidCriticalError &&
              ours::kUnsignedIntValue == NVML_VALUE_TYPE_UNSIGNED_INT);
static_assert(ours::kPowerCap == nvmlClocksEventReasonSwPowerCap &&
              ours::kHardwareSlowdown == nvmlClocksThrottleReasonHwSlowdown &&
              ours::kPowerBrake == nvmlClocksThrottleReasonHwPowerBrakeSlowdown &&
              ours::kThermal == (nvmlClocksEventReasonSwThermalSlowdown |
                                 nvmlClocksThrottleReasonHwThermalSlowdown));
static_assert(ours::kNvlinkSentKib == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX &&
              ours::kNvlinkReceivedKib == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX &&
              ours::kInstantMilliwatts == NVML_FI_DEV_POWER_INSTANT);
#else
using nvmlTemperatureSensors_t = int;
using nvmlMemoryErrorType_t = int;
using nvmlEccCounterType_t = int;
using nvmlEventSet_t = ours::EventSet;
using nvmlEventData_t = ours::Event;
using nvmlFieldValue_t = ours::FieldValue;
using nvmlReturn_t = ours::Status;
using nvmlDevice_t = ours::Device;
using nvmlClockType_t = int;
using nvmlUtilization_t = ours::Utilization;
using nvmlMemory_t = ours::Memory;
using nvmlMemory_v2_t = ours::Memory2;
using nvmlPciInfo_t = ours::PciInfo;
#endif

namespace {

constexpr auto kOk = static_cast<nvmlReturn_t>(0);
constexpr auto kUnsupported = static_cast<nvmlReturn_t>(3);
constexpr auto kNoPermission = static_cast<nvmlReturn_t>(4);
constexpr auto kNoDriver = static_cast<nvmlReturn_t>(9);

std::atomic<int> users = 0, xids_to_come = 0;
unsigned devices[] = {0, 1, 2};

bool has_fault(const char* name) {
  const char* fault = std::getenv("SIMULATED_NVML");
  return fault != nullptr && std::strcmp(fault, name) == 0;
}

nvmlReturn_t if_sick() { return has_fault("sick") ? kOk : kUnsupported; }

unsigned index_of(nvmlDevice_t device) {
  if (users <= 0) std::abort();  // a query outside nvmlInit and nvmlShutdown
  return *reinterpret_cast<unsigned*>(device);
}

nvmlReturn_t unless_old(nvmlDevice_t device) { return index_of(device) == 2 ? kUnsupported : kOk; }

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() {
  if (has_fault("no-driver")) return kNoDriver;
  if (has_fault("slow")) sleep(1);
  ++users;
  return kOk;
}

nvmlReturn_t nvmlShutdown() {
  if (--users < 0) std::abort();
  return kOk;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 3;
  return kOk;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index == 0 && has_fault("first-is-anothers")) std::abort();
  if (index == 1) return kNoPermission;
  *device = reinterpret_cast<nvmlDevice_t>(&devices[index]);
  return kOk;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(uuid[std::strlen(uuid) - 1] - '0', device);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  std::snprintf(uuid, length, "GPU-51301a7e-0000-0000-0000-%012u", index_of(device));
  return kOk;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  std::snprintf(name, length, "Simulated GPU %u", index_of(device));
  return kOk;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {};
  pci->domain = 4;
  pci->bus = 0xA0 + index_of(device);
  return kOk;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  utilization->gpu = 90 + index_of(device);
  utilization->memory = 40;
  return kOk;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != (sizeof *memory | 2U << 24U)) std::abort();
  memory->used = 5ULL << 30U;
  return unless_old(device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t /*device*/, nvmlMemory_t* memory) {
  memory->used = 6ULL << 30U;
  return kOk;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  *power = 250'500;
  return unless_old(device);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t /*device*/, nvmlClockType_t type,
                                    unsigned* clock) {
  *clock = type == ours::kSmClock ? 1980 : 2619;
  return kOk;
}

// Two joules more at every query.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  static std::atomic<unsigned long long> millijoules = 9'000'000'000;
  if (unless_old(device) == kOk) *energy = millijoules += 2000;
  return unless_old(device);
}

// With the fault "sick", the first GPU is hot, throttled and failing. Otherwise these are
// unsupported.

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensor*/,
                                      unsigned* temp) {
  *temp = index_of(device) == 0 ? 91 : 60;
  return if_sick();
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long* reasons) {
  *reasons = index_of(device) == 0 ? 0x48 : 0x1;
  return if_sick();
}

// One corrected error more at every query.
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t /*counter*/,
                                         unsigned long long* count) {
  static std::atomic<unsigned long long> corrected = 40;
  *count = index_of(device) == 0 && type == ours::kCorrectedErrors ? ++corrected : 7;
  return if_sick();
}

// Three KiB more at every query of a link.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int /*count*/,
                                      nvmlFieldValue_t* values) {
  static std::atomic<unsigned long long> sent_kib = 1000;
  ours::FieldValue asked{};
  std::memcpy(&asked, values, sizeof asked);
  const bool is_power = asked.field == ours::kInstantMilliwatts;
  const bool sends = asked.field == ours::kNvlinkSentKib && asked.scope == ours::kAllLinks;
  asked.status = index_of(device) == 0 && (is_power || sends) ? kOk : kUnsupported;
  asked.type = is_power ? ours::kUnsignedIntValue : 3;
  if (asked.status == kOk) asked.value = is_power ? 0xdeadULL << 32U | 300'000U : sent_kib += 3;
  std::memcpy(values, &asked, sizeof asked);
  return if_sick();
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  if (has_fault("sick")) *set = reinterpret_cast<nvmlEventSet_t>(&xids_to_come);
  return if_sick();
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t /*set*/) {
  if (index_of(device) == 0 && types == ours::kXidEvent) xids_to_come = 1;
  return kOk;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t /*set*/, nvmlEventData_t* data, unsigned timeout) {
  if (timeout != 0) std::abort();
  const ours::Event event{&devices[0], ours::kXidEvent, 79};
  std::memcpy(data, &event, sizeof event);
  return xids_to_come.exchange(0) > 0 ? kOk : kUnsupported;
}

}  // extern "C"
