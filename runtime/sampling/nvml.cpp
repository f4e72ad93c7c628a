#include "runtime/sampling/nvml.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "runtime/os/text.hpp"
#include "runtime/sampling/kernel_file.hpp"
#include "runtime/sampling/metric.hpp"
#include "runtime/sampling/node_sensors.hpp"
#include "runtime/sampling/nvml_api.hpp"
#include "runtime/sampling/observers.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::sampling {
namespace {

constexpr MetricType kUtilization = gauge("gpu.utilization", "percent");
constexpr MetricType kMemoryUtilization = gauge("gpu.memory_utilization", "percent");
constexpr MetricType kGpuMemoryUsed = gauge("gpu.memory_used", "bytes");
constexpr MetricType kPower = gauge("gpu.power", "watts");
constexpr MetricType kGpuEnergy = counter("gpu.energy", "joules");
constexpr MetricType kSmClock = gauge("gpu.sm_clock", "MHz");
constexpr MetricType kMemoryClock = gauge("gpu.memory_clock", "MHz");

constexpr MetricType kTemperature = gauge("gpu.temperature", "celsius");
constexpr MetricType kThrottled = gauge("gpu.throttled", "percent");
constexpr MetricType kEccErrors = counter("gpu.ecc_errors", "count");
constexpr MetricType kXid = gauge("gpu.xid", "count");
constexpr MetricType kNvlinkSent = counter("gpu.nvlink_sent", "bytes");
constexpr MetricType kNvlinkReceived = counter("gpu.nvlink_received", "bytes");

struct Reading {
  std::int64_t time_ns;
  const MetricType* type;
  std::size_t device;
  double value;
  std::string_view part;
};

// Once loaded, the library stays: it starts threads of its own.
class Nvml {
 public:
  explicit Nvml(const std::string& library)
      : library_(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)),
        started_(library_ != nullptr && call("nvmlInit_v2")) {}
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (events_ != nullptr) call("nvmlEventSetFree", events_);
    if (started_) call("nvmlShutdown");
  }

  // Taking a handle opens a GPU, so no other's is taken.
  void open(const GpuChoice& choice) {
    unsigned count = 0;
    if (!started_ || !call("nvmlDeviceGetCount_v2", &count)) return;
    const auto is_number = [](const std::string& name) { return os::to_integer(name).has_value(); };
    // In a device cgroup NVML lists only the job's GPUs, and numbers them afresh.
    const bool is_all = choice.is_all || std::ranges::count_if(choice.names, is_number) >= count;
    nvml::Device handle = nullptr;
    for (unsigned index = 0; index < count; ++index) {
      if ((is_all || choice.names.contains(std::to_string(index))) &&
          call("nvmlDeviceGetHandleByIndex_v2", index, &handle)) {
        add_device(handle);
      }
    }
    for (const std::string& name : choice.names) {
      if (!is_number(name) && call("nvmlDeviceGetHandleByUUID", name.c_str(), &handle))
        add_device(handle);
    }
  }

  [[nodiscard]] bool is_started() const { return started_; }
  [[nodiscard]] const std::vector<GpuRow>& gpus() const { return gpus_; }

  std::vector<Reading> read() {
    std::vector<Reading> readings;
    for (std::size_t index = 0; index < devices_.size(); ++index) {
      read_device(index, readings);
      read_health(index, readings);
    }
    read_xids(readings);
    return readings;
  }

 private:
  struct Device {
    nvml::Device handle;
    SteadyCounter millijoules{};
    std::array<SteadyCounter, 2> ecc_errors{SteadyCounter(), SteadyCounter()},
        nvlink_kib = ecc_errors;
  };

  // An older driver lacks the newer functions.
  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<nvml::Status (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr && function(arguments...) == nvml::kSuccess;
  }

  std::string text(const char* function, nvml::Device device) {
    char letters[nvml::kTextBytes + 1] = {};
    return call(function, device, &letters[0], nvml::kTextBytes) ? letters : "";
  }

  void add_device(nvml::Device handle) {
    if (std::ranges::count(devices_, handle, &Device::handle) > 0) return;
    GpuRow gpu{.uuid = text("nvmlDeviceGetUUID", handle),
               .model = text("nvmlDeviceGetName", handle)};
    if (nvml::PciInfo pci{}; call("nvmlDeviceGetPciInfo_v3", handle, &pci)) {
      gpu.pci = fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
      KernelFile numa("/sys/bus/pci/devices/" + gpu.pci + "/numa_node");
      gpu.numa = static_cast<int>(numa.read_number().value_or(kNone));
    }
    if (gpu.uuid.empty() && gpu.pci.empty()) return;
    gpus_.push_back(std::move(gpu));
    devices_.push_back({handle});
    if (events_ != nullptr || call("nvmlEventSetCreate", &events_))
      call("nvmlDeviceRegisterEvents", handle, nvml::kXidEvent, events_);
  }

  std::optional<std::int64_t> field(nvml::Device handle, unsigned id, unsigned scope) {
    nvml::FieldValue asked{.field = id, .scope = scope};
    if (!call("nvmlDeviceGetFieldValues", handle, 1, &asked) || asked.status != nvml::kSuccess)
      return std::nullopt;
    return asked.type == nvml::kUnsignedIntValue ? asked.value & UINT32_MAX : asked.value;
  }

  void read_health(std::size_t index, std::vector<Reading>& readings) {
    const std::int64_t time_ns = wire::clock_ns();
    const auto add = [&](const MetricType& type, auto value, std::string_view part = "") {
      readings.push_back({time_ns, &type, index, static_cast<double>(value), part});
    };
    Device& device = devices_[index];
    if (unsigned degrees = 0;
        call("nvmlDeviceGetTemperature", device.handle, nvml::kCoreTemperature, &degrees))
      add(kTemperature, degrees);
    unsigned long long value = 0;
    if (call("nvmlDeviceGetCurrentClocksEventReasons", device.handle, &value) ||
        call("nvmlDeviceGetCurrentClocksThrottleReasons", device.handle, &value)) {
      // The hardware's slowdown is also set with its two named causes.
      if ((value & (nvml::kThermal | nvml::kPowerBrake)) != 0) value &= ~nvml::kHardwareSlowdown;
      for (const auto& [bits, reason] : {std::pair(nvml::kPowerCap, "power cap"),
                                         {nvml::kThermal, "thermal"},
                                         {nvml::kPowerBrake, "power brake"},
                                         {nvml::kHardwareSlowdown, "hardware"}}) {
        add(kThrottled, (value & bits) != 0 ? 100 : 0, reason);
      }
    }
    for (const int kind : {nvml::kCorrectedErrors, nvml::kUncorrectedErrors}) {
      if (!call("nvmlDeviceGetTotalEccErrors", device.handle, kind, nvml::kSinceDriverLoad, &value))
        continue;
      add(kEccErrors, device.ecc_errors[kind].advance(static_cast<std::int64_t>(value)),
          kind == nvml::kCorrectedErrors ? "corrected" : "uncorrected");
    }
    for (const bool sends : {true, false}) {
      const auto kib = field(device.handle, sends ? nvml::kNvlinkSentKib : nvml::kNvlinkReceivedKib,
                             nvml::kAllLinks);
      if (kib)
        add(sends ? kNvlinkSent : kNvlinkReceived,
            1024 * device.nvlink_kib[sends ? 0 : 1].advance(*kib));
    }
  }

  void read_xids(std::vector<Reading>& readings) {
    constexpr int kMostAtOnce = 16;
    nvml::Event event{};
    for (int count = 0; count < kMostAtOnce && events_ != nullptr &&
                        call("nvmlEventSetWait_v2", events_, &event, 0U);
         ++count) {
      const auto device = std::ranges::find(devices_, event.device, &Device::handle);
      if (device == devices_.end() || event.type != nvml::kXidEvent) continue;
      readings.push_back({wire::clock_ns(), &kXid,
                          static_cast<std::size_t>(device - devices_.begin()),
                          static_cast<double>(event.data)});
    }
  }

  void read_device(std::size_t index, std::vector<Reading>& readings) {
    constexpr double kMilli = 1e-3;
    const std::int64_t time_ns = wire::clock_ns();
    const auto add = [&](const MetricType& type, auto value, double scale = 1) {
      readings.push_back({time_ns, &type, index, static_cast<double>(value) * scale});
    };
    const nvml::Device handle = devices_[index].handle;
    if (nvml::Utilization busy{}; call("nvmlDeviceGetUtilizationRates", handle, &busy)) {
      add(kUtilization, busy.gpu);
      add(kMemoryUtilization, busy.memory);
    }
    if (nvml::Memory2 memory; call("nvmlDeviceGetMemoryInfo_v2", handle, &memory)) {
      add(kGpuMemoryUsed, memory.used);
    } else if (nvml::Memory older{}; call("nvmlDeviceGetMemoryInfo", handle, &older)) {
      add(kGpuMemoryUsed, older.used);
    }
    unsigned value = 0;
    // On recent GPUs the older call gives a mean over a second.
    if (const auto milliwatts = field(handle, nvml::kInstantMilliwatts, 0)) {
      add(kPower, *milliwatts, kMilli);
    } else if (call("nvmlDeviceGetPowerUsage", handle, &value)) {
      add(kPower, value, kMilli);
    }
    if (call("nvmlDeviceGetClockInfo", handle, nvml::kSmClock, &value)) add(kSmClock, value);
    if (call("nvmlDeviceGetClockInfo", handle, nvml::kMemoryClock, &value)) {
      add(kMemoryClock, value);
    }
    if (unsigned long long raw = 0; call("nvmlDeviceGetTotalEnergyConsumption", handle, &raw)) {
      add(kGpuEnergy, devices_[index].millijoules.advance(static_cast<std::int64_t>(raw)), kMilli);
    }
  }

  void* library_;
  bool started_;
  std::vector<GpuRow> gpus_;
  std::vector<Device> devices_;
  nvml::EventSet events_ = nullptr;
};

}  // namespace

std::vector<GpuRow> list_gpus(const GpuChoice& choice, const std::string& library) {
  if (!choice.is_all && choice.names.empty()) return {};
  Nvml nvml(library);
  nvml.open(choice);
  return nvml.gpus();
}

struct GpuSampler::Shared {
  void run(const std::string& library) {
    sigset_t all{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    sample_until_stopped(library);
    const std::lock_guard lock(mutex);
    done = true;
    changed.notify_all();
  }

  void sample_until_stopped(const std::string& library) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return unopened || stopping; });
    if (!unopened) return;
    lock.unlock();
    Nvml nvml(library);
    if (!nvml.is_started()) return;
    for (bool last = false;; lock.unlock()) {
      lock.lock();
      const std::optional<GpuChoice> more = std::exchange(unopened, {});
      lock.unlock();
      if (more) nvml.open(*more);
      const auto began = std::chrono::steady_clock::now();
      const std::vector<Reading> fresh = nvml.read();
      lock.lock();
      gpus = nvml.gpus();
      readings.insert(readings.end(), fresh.begin(), fresh.end());
      if (last) return lock.unlock();
      // However slow the driver is, it is left alone for half of the time.
      const auto rest = std::max(interval, 2 * (std::chrono::steady_clock::now() - began));
      last = changed.wait_until(lock, began + rest, [&] { return stopping; });
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<GpuRow> gpus;
  std::optional<GpuChoice> unopened;
  std::chrono::nanoseconds interval{};
  std::vector<Reading> readings;
  bool stopping = false;
  bool done = false;
};

GpuSampler::GpuSampler(drain::Recording& recording, const GpuChoice& choice,
                       std::int64_t interval_ns, const std::string& library)
    : recording_(recording), shared_(std::make_shared<Shared>()) {
  set_interval(interval_ns);
  if (choice.is_all || !choice.names.empty()) shared_->unopened = choice;
  try {
    std::thread(&Shared::run, shared_, library).detach();
  } catch (const std::system_error& error) {
    shared_->done = true;
    recording_.note("gpu-metrics-missing",
                    fmt::format("GPU metrics are missing: no thread for NVML: {}", error.what()));
  }
}

GpuSampler::~GpuSampler() {
  const std::lock_guard lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_all();
}

void GpuSampler::set_interval(std::int64_t interval_ns) {
  const std::lock_guard lock(shared_->mutex);
  shared_->interval = std::chrono::nanoseconds(interval_ns);
}

void GpuSampler::collect(std::int64_t latest_ns) {
  const std::lock_guard lock(shared_->mutex);
  for (const int used : recording_.take_newly_used_gpus()) {
    if (!shared_->unopened) shared_->unopened.emplace();
    shared_->unopened->names.insert(recording_.catalog().node.gpus[used].uuid);
    shared_->changed.notify_all();
  }
  while (gpu_rows_.size() < shared_->gpus.size()) {
    gpu_rows_.push_back(recording_.gpu(shared_->gpus[gpu_rows_.size()]));
  }
  for (const Reading& reading : shared_->readings) {
    recording_.add({.time_ns = std::min(reading.time_ns, latest_ns),
                    .value = reading.value,
                    .name = recording_.name(reading.type->name(reading.part)),
                    .gpu = gpu_rows_[reading.device]});
    if (reading.type == &kXid) {
      recording_.note("gpu-xid", fmt::format("GPU {} reported Xid {}",
                                             shared_->gpus[reading.device].pci, reading.value));
    }
  }
  shared_->readings.clear();
}

void GpuSampler::finish(std::int64_t end_ns, std::int64_t timeout_ns) {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_all();
  const bool done = shared_->changed.wait_for(lock, std::chrono::nanoseconds(timeout_ns),
                                              [&] { return shared_->done; });
  lock.unlock();
  collect(end_ns);
  if (!done) {
    recording_.note("gpu-metrics-missing",
                    "the last GPU metrics are missing: NVML did not answer in time");
  }
}

}  // namespace rankscope::sampling
