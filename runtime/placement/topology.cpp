#include "runtime/placement/topology.hpp"

#include <fmt/format.h>
#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <stdexcept>

#include "runtime/os/text.hpp"

namespace rankscope::placement {
namespace {

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kAmd = 0x1002;
constexpr unsigned kIntel = 0x8086;

using Handle = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

void check(int status, const char* operation) {
  if (status < 0) {
    throw std::runtime_error(fmt::format("hwloc cannot {}: {}", operation, std::strerror(errno)));
  }
}

// hwloc's plugins pull in OpenCL, X11 and libxml2, which takes longer than the discovery itself.
// The environment is the only way to keep them from being loaded.
Handle open_without_plugins() {
  constexpr const char* kVariable = "HWLOC_PLUGINS_PATH";
  const bool was_set = std::getenv(kVariable) != nullptr;
  if (!was_set) setenv(kVariable, "", 1);
  hwloc_topology_t topology = nullptr;
  const int status = hwloc_topology_init(&topology);
  if (!was_set) unsetenv(kVariable);
  check(status, "start");
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  return {topology, hwloc_topology_destroy};
}

std::vector<hwloc_obj_t> objects(hwloc_topology_t topology, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> found;
  for (hwloc_obj_t object = nullptr;
       (object = hwloc_get_next_obj_by_type(topology, type, object)) != nullptr;) {
    found.push_back(object);
  }
  return found;
}

std::string info(hwloc_obj_t object, const char* name) {
  const char* value = hwloc_obj_get_info_by_name(object, name);
  return value == nullptr ? "" : std::string(os::trimmed(value));
}

int ancestor_index(hwloc_topology_t topology, hwloc_obj_type_t type, hwloc_obj_t cpu) {
  hwloc_obj_t ancestor = hwloc_get_ancestor_obj_by_type(topology, type, cpu);
  return ancestor == nullptr ? -1 : static_cast<int>(ancestor->logical_index);
}

// The nearest node, and of equally near ones ordinary memory before special kinds.
int ordinary_memory_of(hwloc_obj_t cpu, const std::vector<hwloc_obj_t>& nodes) {
  const auto preference = [](hwloc_obj_t node) {
    return std::tuple(hwloc_bitmap_weight(node->cpuset), node->subtype != nullptr, node->os_index);
  };
  hwloc_obj_t best = nullptr;
  for (hwloc_obj_t node : nodes) {
    if (hwloc_bitmap_isset(node->cpuset, cpu->os_index) == 0) continue;
    if (best == nullptr || preference(node) < preference(best)) best = node;
  }
  return best == nullptr ? -1 : static_cast<int>(best->os_index);
}

std::vector<Cpu> read_cpus(hwloc_topology_t topology) {
  const std::vector<hwloc_obj_t> nodes = objects(topology, HWLOC_OBJ_NUMANODE);
  std::vector<Cpu> cpus;
  int core = -1;
  hwloc_obj_t previous_core = nullptr;
  for (hwloc_obj_t cpu : objects(topology, HWLOC_OBJ_PU)) {
    if (cpu->os_index > CpuSet::kMaxIndex) throw std::runtime_error("a CPU has no usable number");
    hwloc_obj_t its_core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, cpu);
    if (its_core == nullptr || its_core != previous_core) ++core;
    previous_core = its_core;
    cpus.push_back({.os_index = static_cast<int>(cpu->os_index),
                    .core = core,
                    .socket = std::max(0, ancestor_index(topology, HWLOC_OBJ_PACKAGE, cpu)),
                    .numa = ordinary_memory_of(cpu, nodes),
                    .l3 = ancestor_index(topology, HWLOC_OBJ_L3CACHE, cpu)});
  }
  if (cpus.empty()) throw std::runtime_error("the topology has no CPUs");
  return cpus;
}

bool is_compute_interface(hwloc_obj_t device) {
  if (device->type != HWLOC_OBJ_OS_DEVICE) return false;
  // hwloc 3 keeps the back end as the subtype.
  std::string backend = info(device, "Backend");
  if (backend.empty() && device->subtype != nullptr) backend = device->subtype;
  return backend == "CUDA" || backend == "NVML" || backend == "RSMI" ||
         info(device, "OpenCLDeviceType") == "GPU";
}

// Judged by the PCI device, so that a GPU counts once however many back ends list it, and the
// management controller's display adapter does not count.
bool is_gpu(hwloc_obj_t device) {
  for (hwloc_obj_t child = device->io_first_child; child != nullptr; child = child->next_sibling) {
    if (is_compute_interface(child)) return true;
  }
  constexpr unsigned kDisplay = 0x03, kAccelerator = 0x12, kOtherDisplay = 0x0380;
  constexpr unsigned kAmdConsoleAdapter = 0x515e;
  const auto& pci = device->attr->pcidev;
  const unsigned family = pci.class_id >> 8U;
  if (pci.vendor_id == kIntel) return pci.class_id == kOtherDisplay;
  if (pci.vendor_id == kAmd) {
    return (family == kDisplay || family == kAccelerator) && pci.device_id != kAmdConsoleAdapter;
  }
  return pci.vendor_id == kNvidia && family == kDisplay;
}

Device read_device(hwloc_topology_t topology, hwloc_obj_t object, const Topology& node) {
  const auto& pci = object->attr->pcidev;
  Device device{
      .pci = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func),
      .model = info(object, "PCIDevice")};
  hwloc_const_cpuset_t local = hwloc_get_non_io_ancestor_obj(topology, object)->cpuset;
  for (const Cpu& cpu : node.cpus()) {
    if (hwloc_bitmap_isset(local, cpu.os_index) != 0) device.local_cpus.insert(cpu.os_index);
  }
  const CpuSet numa = node.numa_of(device.local_cpus);
  if (numa.size() == 1) device.numa = numa.indexes().front();
  return device;
}

void read_gpu_identity(hwloc_obj_t object, Device& gpu) {
  for (hwloc_obj_t child = object->io_first_child; child != nullptr; child = child->next_sibling) {
    if (std::string model = info(child, "GPUModel"); !model.empty()) gpu.model = std::move(model);
    if (gpu.uuid.empty()) gpu.uuid = info(child, "NVIDIAUUID") + info(child, "AMDUUID");
  }
}

// A card's RDMA name if it has one, else its first network name, else "".
std::string interface_name(hwloc_obj_t object) {
  std::string name;
  for (hwloc_obj_t child = object->io_first_child; child != nullptr; child = child->next_sibling) {
    if (child->type != HWLOC_OBJ_OS_DEVICE || child->name == nullptr) continue;
    if (child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS) return child->name;
    if (child->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK && name.empty()) name = child->name;
  }
  return name;
}

// The drivers publish these without a GPU runtime being started.
void read_driver_identity(Device& gpu) {
  std::ifstream nvidia("/proc/driver/nvidia/gpus/" + gpu.pci + "/information");
  for (std::string line; std::getline(nvidia, line);) {
    const std::string_view value = os::trimmed(std::string_view(line).substr(line.find(':') + 1));
    if (value.find('?') != value.npos) continue;
    if (line.starts_with("Model:")) gpu.model = value;
    if (line.starts_with("GPU UUID:")) gpu.uuid = value;
  }
  const std::string folder = "/sys/bus/pci/devices/" + gpu.pci;
  if (gpu.model.empty()) std::getline(std::ifstream(folder + "/product_name"), gpu.model);
  if (gpu.uuid.empty()) std::getline(std::ifstream(folder + "/unique_id"), gpu.uuid);
}

std::string export_xml(hwloc_topology_t topology) {
  char* buffer = nullptr;
  int length = 0;
  check(hwloc_topology_export_xmlbuffer(topology, &buffer, &length, 0), "write XML");
  std::string xml = portable_xml(buffer);
  hwloc_free_xmlbuffer(topology, buffer);
  return xml;
}

}  // namespace

Topology::Topology(hwloc_topology* loaded) : cpus_(read_cpus(loaded)), xml_(export_xml(loaded)) {
  for (hwloc_obj_t node : objects(loaded, HWLOC_OBJ_NUMANODE)) {
    memory_only_numa_.insert(static_cast<int>(node->os_index));
  }
  memory_only_numa_ -= numa_of(all_cpus());
  for (hwloc_obj_t socket : objects(loaded, HWLOC_OBJ_PACKAGE)) {
    cpu_model_ = info(socket, "CPUModel");
  }
  std::map<std::pair<bool, std::string>, Device> ordered_gpus;
  for (hwloc_obj_t object : objects(loaded, HWLOC_OBJ_PCI_DEVICE)) {
    Device device = read_device(loaded, object, *this);
    if (is_gpu(object)) {
      read_gpu_identity(object, device);
      ordered_gpus[{object->attr->pcidev.vendor_id != kNvidia, device.pci}] = device;
    } else if (device.name = interface_name(object); !device.name.empty()) {
      nics_.push_back(std::move(device));
    }
  }
  for (auto& [order, gpu] : ordered_gpus) gpus_.push_back(std::move(gpu));
}

Topology Topology::discover() {
  const Handle handle = open_without_plugins();
  // x86 visits every CPU, those of other jobs too. The others may be built in, not plugins.
  for (const char* component : {"x86", "cuda", "nvml", "rsmi", "levelzero", "opencl", "gl"}) {
    hwloc_topology_set_components(handle.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                  component);
  }
  hwloc_topology_set_flags(handle.get(), HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  check(hwloc_topology_load(handle.get()), "read this machine's topology");
  hwloc_topology_allow(handle.get(), nullptr, nullptr, HWLOC_ALLOW_FLAG_ALL);
  Topology topology(handle.get());
  for (Device& gpu : topology.gpus_) read_driver_identity(gpu);
  return topology;
}

Topology Topology::from_xml(const std::string& saved) {
  const auto malformed = [](const char* why) {
    return std::runtime_error(
        fmt::format("not a topology as 'lstopo --of xml' writes it: {}", why));
  };
  // hwloc's own parser trusts these, and accepts a text that stops after the last object.
  if (saved.find("<topology") == saved.npos) throw malformed("there is no <topology> element");
  if (saved.find("</topology>") == saved.npos) throw malformed("it ends before </topology>");
  const std::string xml = readable_xml(saved);
  const Handle handle = open_without_plugins();
  if (xml.size() >= INT_MAX ||
      hwloc_topology_set_xmlbuffer(handle.get(), xml.c_str(), static_cast<int>(xml.size()) + 1) <
          0 ||
      hwloc_topology_load(handle.get()) < 0) {
    throw malformed("hwloc refuses it (HWLOC_XML_VERBOSE=1 shows where)");
  }
  return Topology(handle.get());
}

CpuSet Topology::all_cpus() const {
  CpuSet all;
  for (const Cpu& cpu : cpus_) all.insert(cpu.os_index);
  return all;
}

CpuSet Topology::numa_of(const CpuSet& cpus) const {
  CpuSet nodes;
  for (const Cpu& cpu : cpus_) {
    if (cpu.numa >= 0 && cpus.contains(cpu.os_index)) nodes.insert(cpu.numa);
  }
  return nodes;
}

CpuSet Topology::widened(const CpuSet& cpus, int Cpu::*level) const {
  CpuSet touched;
  for (const Cpu& cpu : cpus_) {
    if (cpus.contains(cpu.os_index)) touched.insert(cpu.*level);
  }
  CpuSet whole;
  for (const Cpu& cpu : cpus_) {
    if (touched.contains(cpu.*level)) whole.insert(cpu.os_index);
  }
  return whole;
}

CpuSet Topology::whole_cores_of(const CpuSet& cpus) const { return widened(cpus, &Cpu::core); }

CpuSet Topology::whole_sockets_of(const CpuSet& cpus) const { return widened(cpus, &Cpu::socket); }

CpuSet Topology::cpus_of_abstract_cores(std::string_view list) const {
  CpuSet cores;
  for (const int core : CpuSet::parse(list).indexes()) cores.insert(core % (cpus_.back().core + 1));
  CpuSet cpus;
  for (const Cpu& cpu : cpus_) {
    if (cores.contains(cpu.core)) cpus.insert(cpu.os_index);
  }
  return cpus;
}

}  // namespace rankscope::placement
