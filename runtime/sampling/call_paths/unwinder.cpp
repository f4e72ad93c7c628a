#include "runtime/sampling/call_paths/unwinder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {
namespace {

constexpr std::size_t kMaxFrames = 256;
constexpr std::size_t kMaxSites = 65'536;
constexpr std::size_t kMaxObjectBytes = 256UL << 20;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::string_view kDeleted = " (deleted)";
constexpr std::string_view kVdso = "[vdso]";

bool is_file(std::string_view path) {
  return path.starts_with('/') && !path.starts_with("//") && !path.starts_with("/memfd:") &&
         !path.starts_with("/dev/zero");
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// A path can name another file by now, or in this mount namespace: only the inode tells. Overlay
// file systems put a layer's number in its high bits.
std::optional<std::int64_t> modified_ns(const std::string& path, std::uint64_t inode) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      static_cast<std::uint32_t>(status.st_ino ^ inode) != 0) {
    return std::nullopt;
  }
  return status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
}

os::UniqueFd open_mapped_file(const Module& module, int pid) {
  const std::string process = fmt::format("/proc/{}", pid);
  for (const std::string& path : {module.path, process + "/root" + module.path, process + "/exe"}) {
    if (!modified_ns(path, module.inode)) continue;
    if (os::UniqueFd file = os::open_file(path, O_RDONLY | O_NONBLOCK)) return file;
  }
  return {};
}

// A program that is rebuilt between two runs often gets the same inode.
bool was_rewritten(const Module& module) {
  if (!module.was_opened || !is_file(module.path)) return false;
  return modified_ns(module.path, module.inode).value_or(module.modified_ns) != module.modified_ns;
}

}  // namespace

void AddressSpace::map(std::uint64_t start, Region region) {
  auto next = regions_.lower_bound(start);
  if (next != regions_.begin() && std::prev(next)->second.end > start) --next;
  while (next != regions_.end() && next->first < region.end) {
    const auto [old_start, old] = *next;
    next = regions_.erase(next);
    if (old_start < start) regions_[old_start] = {start, old.file_offset, old.module};
    if (old.end > region.end) {
      regions_[region.end] = {old.end, old.file_offset + (region.end - old_start), old.module};
    }
  }
  regions_[start] = region;
}

std::pair<Module*, std::uint64_t> AddressSpace::find(std::uint64_t address) const {
  const auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return {};
  const auto& [start, region] = *std::prev(after);
  if (address >= region.end) return {};
  return {region.module, region.file_offset + (address - start)};
}

void Unwinder::map(AddressSpace& space, const CodeMapping& mapping) {
  if (mapping.end <= mapping.start) return;
  std::string_view path = mapping.path;
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  const std::uint64_t inode = is_file(path) ? mapping.inode : 0;
  if (!is_file(path) && path != kVdso) path = "[generated code]";
  Module*& module = newest_[{std::string(path), inode}];
  if (module == nullptr || was_rewritten(*module)) {
    module = &modules_.emplace_back(Module{.path = std::string(path), .inode = inode});
  }
  space.map(mapping.start, {mapping.end, is_file(path) ? mapping.file_offset : 0, module});
}

void Unwinder::map_from_proc(AddressSpace& space, int pid) {
  KernelFile maps(fmt::format("/proc/{}/maps", pid), KernelFile::Shape::kList);
  for (std::string_view text = maps.read().value_or(""); !text.empty();) {
    std::string_view line = take_line(text);
    std::string_view start = take_word(line);
    std::string_view end = start.substr(start.find('-') + 1);
    if (take_word(line).find('x') == std::string_view::npos) continue;
    CodeMapping mapping;
    mapping.start = take_number(start, 16).value_or(0);
    mapping.end = take_number(end, 16).value_or(0);
    mapping.file_offset = take_number(line, 16).value_or(0);
    skip_words(line, 1);
    mapping.inode = std::strtoull(std::string(take_word(line)).c_str(), nullptr, 10);
    mapping.path = line.substr(std::min(line.find_first_not_of(' '), line.size()));
    map(space, mapping);
  }
}

int Unwinder::unwind(const AddressSpace& space, int pid, Registers registers,
                     const StackCopy& stack) {
  names_.clear();
  Step step = Step::kCaller;
  // A return address is past its call, and so may be in the next function.
  for (std::uint64_t past_call = 0; step == Step::kCaller && names_.size() < kMaxFrames;) {
    const auto [module, file_offset] = space.find(registers[kProgramCounter] - past_call);
    if (module == nullptr) break;
    const Module::Site& here = site(*module, file_offset, pid);
    names_.push_back(here.name);
    step = here.rule.apply(registers, stack);
    past_call = here.rule.is_signal_frame() ? 0 : 1;
  }
  if (names_.empty()) return unknown_stack();
  if (step != Step::kOutermost) names_.push_back(function("[truncated]"));
  int path = kNone;
  for (auto name = names_.rbegin(); name != names_.rend(); ++name) {
    path = recording_.stack(path, *name);
  }
  return path;
}

int Unwinder::unknown_stack() { return recording_.stack(kNone, function("[unknown]")); }

const Module::Site& Unwinder::site(Module& module, std::uint64_t file_offset, int pid) {
  if (!module.was_opened) open(module, pid);
  if (!module.object) file_offset = 0;
  if (const auto known = module.sites.find(file_offset); known != module.sites.end()) {
    return known->second;
  }
  if (++site_count_ > kMaxSites) {
    for (Module& other : modules_) other.sites.clear();
    site_count_ = 1;
  }

  const std::string_view object = file_name(module.path);
  std::string text;
  FrameRule rule;
  if (const auto address = module.object ? module.object->address_of(file_offset) : std::nullopt) {
    rule = module.object->rule_at(*address);
    text = module.object->symbol_at(*address);
    const auto start = module.object->function_start(*address);
    if (text.empty() && start) text = fmt::format("{}+{:#x}", object, *start);
  }
  if (text.empty()) text = is_file(module.path) ? fmt::format("[{}]", object) : module.path;
  return module.sites[file_offset] = {function(std::move(text), object), std::move(rule)};
}

void Unwinder::open(Module& module, int pid) {
  module.was_opened = true;
  if (module.path == kVdso) module.object = ObjectFile::read_vdso();
  if (!is_file(module.path)) return;
  module.modified_ns = modified_ns(module.path, module.inode).value_or(0);
  std::string why = "the files read before it took all of the memory set aside for symbols";
  if (object_bytes_ < kMaxObjectBytes) {
    const os::UniqueFd file = open_mapped_file(module, pid);
    why = file ? "it is not an ELF file" : "it was deleted or replaced, or cannot be read";
    if (file) module.object = ObjectFile::read(file.get());
  }
  if (module.object) {
    object_bytes_ += module.object->bytes();
  } else {
    recording_.note("cpu-symbols-missing",
                    fmt::format("call paths lack the functions of {}: {}", module.path, why));
  }
}

int Unwinder::function(std::string text, std::string_view object) {
  if (text.size() > kMaxNameBytes) text.replace(kMaxNameBytes, std::string::npos, "...");
  return recording_.name(spool::make_name("function", std::move(text), std::string(object)));
}

}  // namespace rankscope::sampling
