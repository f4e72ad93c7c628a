#include "runtime/placement/topology.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "runtime/os/text.hpp"

namespace rankscope::placement {
namespace {

constexpr std::array<std::string_view, 9> kKeptInfo = {
    "Architecture", "Backend",   "CPUModel",  "CPUVendor",       "GPUModel",
    "GPUVendor",    "PCIDevice", "PCIVendor", "OpenCLDeviceType"};

// These hold per-host values, or refer to objects by gp_index, which depends on what else was
// found.
constexpr std::array<std::string_view, 6> kDroppedElements = {
    "<page_type", "<memattr", "<distances2hetero", "<support", "<cpukind", "<userdata"};

std::string_view attribute(std::string_view element, const std::string& name) {
  const std::size_t start = element.find(" " + name + "=\"");
  if (start == element.npos) return {};
  element.remove_prefix(start + name.size() + 3);
  return element.substr(0, element.find('"'));
}

// An empty value removes the attribute.
void replace_attribute(std::string& element, const std::string& name, const std::string& value) {
  const std::string prefix = " " + name + "=\"";
  const std::size_t start = element.find(prefix);
  if (start == element.npos) return;
  const std::size_t length = prefix.size() + attribute(element, name).size() + 1;
  element.replace(start, length, value.empty() ? "" : prefix + value + "\"");
}

bool is_dropped(std::string_view element) {
  if (element.starts_with("<info")) {
    return std::ranges::find(kKeptInfo, attribute(element, "name")) == kKeptInfo.end();
  }
  const bool is_disk = attribute(element, "osdev_type") == "0";
  return is_disk || attribute(element, "indexing") == "gp" ||
         std::ranges::any_of(kDroppedElements,
                             [&](std::string_view tag) { return element.starts_with(tag); });
}

// The kernel reserves a slightly different amount at each boot.
std::string rounded_memory(std::string_view bytes) {
  constexpr std::uint64_t kGib = std::uint64_t{1} << 30;
  const std::uint64_t exact = std::strtoull(std::string(bytes).c_str(), nullptr, 10);
  return std::to_string((exact + kGib - 1) / kGib * kGib);
}

int depth_change(std::string_view element) {
  if (element.starts_with("</")) return -1;
  return element.ends_with("/>") || element.find("</") != element.npos ? 0 : 1;
}

}  // namespace

std::string portable_xml(std::string_view exported) {
  std::string xml;
  int dropped_depth = 0;
  for (const std::string_view line : os::split(exported, '\n')) {
    const std::string_view element = os::trimmed(line);
    if (element.empty()) continue;
    if (dropped_depth > 0 || is_dropped(element)) {
      dropped_depth += depth_change(element);
      continue;
    }
    std::string kept(line);
    replace_attribute(kept, "gp_index", "");
    replace_attribute(kept, "pci_link_speed", "");  // An idle link slows down.
    replace_attribute(kept, "local_memory", rounded_memory(attribute(element, "local_memory")));
    xml += kept + "\n";
  }
  return xml;
}

}  // namespace rankscope::placement
