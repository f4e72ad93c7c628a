#include "runtime/drain/gpu/devices.hpp"

#include <algorithm>
#include <cctype>

#include "runtime/wire/gpu_records.hpp"

namespace rankscope::drain {
namespace {

constexpr std::uint32_t kMaxDevices = 1024;
constexpr std::size_t kPrefixBytes = 4;

// As nvidia-smi prints it.
std::string uuid_text(const wire::GpuDevice& device) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = (device.header.flags & wire::kGpuIsMigInstance) != 0 ? "MIG-" : "GPU-";
  for (std::size_t place = 0; place < device.uuid.size(); ++place) {
    if (place == 4 || place == 6 || place == 8 || place == 10) text += '-';
    text += kDigits[device.uuid[place] >> 4];
    text += kDigits[device.uuid[place] & 15];
  }
  return text;
}

// As hwloc prints it.
std::string pci_text(const wire::GpuDevice& device) {
  std::string text(device.pci.begin(), std::ranges::find(device.pci, '\0'));
  for (char& digit : text)
    digit = static_cast<char>(std::tolower(static_cast<unsigned char>(digit)));
  return text;
}

}  // namespace

bool Devices::add(const RingRecord& record) {
  wire::GpuDevice device{};
  if (!record.read(device) || device.header.value >= kMaxDevices) return false;
  auto& known = (device.header.flags & wire::kGpuFromDriver) != 0 ? from_driver_ : from_cupti_;
  known[device.header.value] = {.uuid = uuid_text(device),
                                .pci = pci_text(device),
                                .model = std::string(record.text<wire::GpuDevice>())};
  return true;
}

std::optional<int> Devices::find(std::uint32_t device) {
  if (const auto row = rows_.find(device); row != rows_.end()) return row->second;
  if (!has_listed_ || !from_cupti_.contains(device)) return std::nullopt;
  return settle(device);
}

int Devices::settle(std::uint32_t device) {
  if (const auto row = rows_.find(device); row != rows_.end()) return row->second;
  if (device >= kMaxDevices) return kNone;
  const auto& known = from_cupti_.contains(device) ? from_cupti_ : from_driver_;
  const auto found = known.find(device);
  if (found == known.end()) return rows_[device] = kNone;
  GpuRow gpu = found->second;
  for (const auto& [ordinal, listed] : from_driver_) {
    if (listed.uuid.substr(kPrefixBytes) == gpu.uuid.substr(kPrefixBytes)) gpu.pci = listed.pci;
  }
  return rows_[device] = process_.recording().gpu(gpu);
}

}  // namespace rankscope::drain
