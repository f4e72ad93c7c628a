#include "runtime/sampling/call_paths/modules.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "runtime/options/values.hpp"
#include "runtime/sampling/call_paths/instructions.hpp"
#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {
namespace {

constexpr std::size_t kMaxSites = 65'536;
constexpr std::size_t kMaxCallees = 8192;
constexpr std::size_t kMaxObjectBytes = 192UL << 20;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::int64_t kFirstSearchNs = 30 * kSecondNs, kLongestSearchNs = 20 * kSecondNs;
constexpr std::string_view kDeleted = " (deleted)";
constexpr std::string_view kVdso = "[vdso]";

bool is_file(std::string_view path) {
  return path.starts_with('/') && !path.starts_with("//") && !path.starts_with("/memfd:") &&
         !path.starts_with("/dev/zero");
}

std::int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * kSecondNs + status.st_mtim.tv_nsec;
}

// A path can name another file by now, or in this mount namespace: only the inode tells. Overlay
// file systems put a layer's number in its high bits.
std::optional<std::int64_t> modified_ns(const std::string& path, std::uint64_t inode) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      static_cast<std::uint32_t>(status.st_ino ^ inode) != 0) {
    return std::nullopt;
  }
  return modified_ns(status);
}

std::int64_t modified_ns(const os::UniqueFd& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 ? modified_ns(status) : kNone;
}

// A program that is rebuilt between two runs often gets the same inode.
bool was_rewritten(const Module& module) {
  if (!module.was_opened || !is_file(module.path)) return false;
  return modified_ns(module.path, module.inode).value_or(module.modified_ns) != module.modified_ns;
}

// NFS keeps a deleted file in its folder for as long as it is open, which would fail an `rm -r`.
bool may_hold(const os::UniqueFd& file) {
  struct statfs system {};
  return fstatfs(file.get(), &system) == 0 && system.f_type != NFS_SUPER_MAGIC &&
         descriptor_pressure(file.get()) < 0.5;
}

// The kernel maps the same one into every 64-bit process.
os::UniqueFd copy_of_vdso() {
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return {};
  os::UniqueFd file(memfd_create("vdso", MFD_CLOEXEC));
  os::write_all(file.get(), {reinterpret_cast<const char*>(header),
                             header->e_shoff + header->e_shnum * header->e_shentsize});
  return file;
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
    callees_.clear();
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

std::optional<std::uint64_t> AddressSpace::callee_before(int pid, std::uint64_t return_address) {
  if (callees_.size() >= kMaxCallees) callees_.clear();
  const auto [entry, is_new] = callees_.try_emplace(return_address);
  if (is_new) {
    entry->second = decode_call(pid, return_address,
                                [&](std::uint64_t code) { return find(code).first != nullptr; });
  }
  return entry->second;
}

void Modules::map(AddressSpace& space, const CodeMapping& mapping) {
  if (mapping.end <= mapping.start) return;
  std::string_view path = mapping.path;
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  const std::uint64_t inode = is_file(path) ? mapping.inode : 0;
  if (!is_file(path) && path != kVdso) path = "[generated code]";
  Module*& module = newest_[{std::string(path), inode}];
  if (module == nullptr || was_rewritten(*module)) {
    module = &modules_.emplace_back(Module{.path = std::string(path), .inode = inode});
    module->library = library_of(module->file_name());
  }
  space.map(mapping.start, {mapping.end, is_file(path) ? mapping.file_offset : 0, module});
}

bool Modules::map_from_proc(AddressSpace& space, int pid) {
  KernelFile maps(fmt::format("/proc/{}/maps", pid), KernelFile::Shape::kList);
  std::string_view text = maps.read().value_or("");
  if (text.empty()) return false;
  while (!text.empty()) {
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
  return true;
}

const Module::Site& Modules::site(Module& module, std::uint64_t file_offset, int pid) {
  if (!module.was_opened) open(module, pid);
  if (!module.object) file_offset = 0;
  if (const auto known = module.sites.find(file_offset); known != module.sites.end()) {
    return known->second;
  }
  if (++site_count_ > kMaxSites) {
    for (Module& other : modules_) other.sites.clear();
    site_count_ = 1;
  }
  Module::Site& site = module.sites[file_offset];
  if (module.object && (site.address = module.object->address_of(file_offset))) {
    site.rule = module.object->rule_at(*site.address);
    site.function = module.object->function_start(*site.address);
  }
  return site;
}

os::UniqueFd Modules::reopen(const Module& module, int pid) const {
  if (module.file) return os::UniqueFd(fcntl(module.file.get(), F_DUPFD_CLOEXEC, 0));
  if (module.path == kVdso) return copy_of_vdso();
  const std::string process = fmt::format("/proc/{}", pid);
  for (const std::string& path : {module.path, process + "/root" + module.path, process + "/exe"}) {
    if (!modified_ns(path, module.inode)) continue;
    if (os::UniqueFd file = os::open_file(path, O_RDONLY | O_NONBLOCK)) return file;
  }
  return {};
}

void Modules::open(Module& module, int pid) {
  module.was_opened = true;
  if (!is_file(module.path) && module.path != kVdso) return;
  std::string_view why = "the files read before it took all of the memory set aside for them";
  if (object_bytes_ < kMaxObjectBytes) {
    os::UniqueFd file = reopen(module, pid);
    module.modified_ns = modified_ns(file);
    why = file ? "it is not an ELF file" : "it was deleted or replaced, or cannot be read";
    if (file) module.object = ObjectFile::read(file.get());
    // A file in a container can be reached only while its process lives.
    const bool is_in_reach = modified_ns(module.path, module.inode).has_value();
    if (module.object && (!is_in_reach || may_hold(file))) module.file = std::move(file);
  }
  if (!module.object) return note_missing(module, "functions", why);
  object_bytes_ += module.object->bytes();
}

int Modules::place(Module& module, std::optional<CodePoint> point) {
  std::vector<spool::Place>& places = recording_.catalog().places;
  if (point) {
    if (const auto known = module.places.find(*point); known != module.places.end())
      return known->second;
    if (places.size() >= drain::kMaxPlaces)
      recording_.note_cap("places in the code", places.size());
  }
  const int name = function(module, "");
  if (!point || places.size() >= drain::kMaxPlaces) return place(name, kNone, 0);
  // Until its line is known, a place in a function that has been seen can have that name.
  const auto known = module.function_names.find(
      module.object ? module.object->function_start(point->address).value_or(0) : 0);
  places.push_back({known != module.function_names.end() ? known->second : name});
  module.unnamed.push_back(*point);
  return module.places[*point] = static_cast<int>(places.size()) - 1;
}

int Modules::place(int function, int file, int line) {
  std::vector<spool::Place>& places = recording_.catalog().places;
  if (places.size() >= drain::kMaxPlaces && !named_places_.contains({function, file, line}))
    line = 0;
  const auto [entry, is_new] = named_places_.try_emplace({function, file, line}, places.size());
  if (is_new) places.push_back({function, file, line});
  return entry->second;
}

void Modules::poll(std::int64_t now_ns) {
  if (search_) {
    if (!search_->child->wait(0) && now_ns - search_->began_ns < kLongestSearchNs) return;
    end_search();
  }
  if (due_.empty() && now_ns - searched_ns_ > std::max(kFirstSearchNs, searched_ns_ - began_ns_)) {
    searched_ns_ = now_ns;
    for (Module& module : modules_) due_.push_back(&module);
  }
  if (due_.empty() && now_ns - hurried_ns_ > std::max(kSecondNs, hurried_ns_ - began_ns_)) {
    hurried_ns_ = now_ns;
    hurry();
  }
  for (; !due_.empty() && !search_; due_.pop_front()) begin_search(*due_.front(), true);
}

void Modules::hurry() {
  if (!due_.empty()) return;
  for (Module& module : modules_) {
    if (!module.file && !module.unnamed.empty()) due_.push_back(&module);
  }
}

bool Modules::find_all_names(bool begins) {
  for (Module& module : modules_) {
    if (begins && !module.unnamed.empty()) due_.push_back(&module);
  }
  return due_.empty() && !search_;
}

void Modules::finish() {
  const std::int64_t until_ns = wire::clock_ns() + kLongestSearchNs;
  const auto wait = [&] {
    if (!search_) return;
    search_->child->wait(std::max(until_ns - wire::clock_ns(), kSecondNs));
    end_search();
  };
  wait();
  for (Module& module : modules_) {
    const bool has_time = wire::clock_ns() < until_ns;
    if (!has_time && !module.unnamed.empty())
      note_missing(module, "lines", "the files before it took all the time set aside for them");
    begin_search(module, has_time);
    wait();
  }
}

void Modules::begin_search(Module& module, bool wants_lines) {
  if (module.unnamed.empty()) return;
  std::vector<CodePoint> points = std::exchange(module.unnamed, {});
  const os::UniqueFd file = reopen(module, 0);
  if (!file || modified_ns(file) != module.modified_ns)
    return note_missing(module, "functions", "it was deleted or replaced while the step ran");
  std::sort(points.begin(), points.end());
  try {
    // Nobody mends a line of the C library, whose debug files take longer to read than all others.
    auto child = std::make_unique<SymbolSearch>(file.get(), points,
                                                wants_lines && module.library == Library::kOther);
    search_ = {&module, std::move(points), std::move(child), wire::clock_ns()};
  } catch (const std::system_error& error) {
    note_missing(module, "functions", error.what());
  }
}

void Modules::end_search() {
  const Search search = *std::exchange(search_, std::nullopt);
  const Symbols found = search.child->take();
  if (!found.is_whole) {
    note_missing(*search.module, found.frames.empty() ? "functions" : "lines",
                 "its symbols are damaged, or need too much time or memory");
  }
  for (std::size_t index = 0; index < found.frames.size(); ++index)
    name_place(*search.module, search.points.at(index), found.frames[index]);
}

void Modules::name_place(Module& module, CodePoint point, const std::vector<SourceFrame>& frames) {
  std::vector<spool::Place>& places = recording_.catalog().places;
  int outer = kNone;
  for (const SourceFrame& frame : frames) {
    std::string text = frame.function;
    const auto start = module.object->function_start(point.address);
    if (text.empty() && start) text = fmt::format("{}+{:#x}", module.file_name(), *start);
    const spool::Place place{
        function(module, std::move(text)),
        frame.file.empty() ? kNone : recording_.name(spool::make_name("source", frame.file)),
        frame.line, outer};
    if (start && outer == kNone) module.function_names[*start] = place.function;
    // At the cap, inlined calls count as their caller.
    if (&frame == &frames.back() || places.size() >= 2 * drain::kMaxPlaces) {
      places[module.places.at(point)] = place;
      return;
    }
    outer = static_cast<int>(places.size());
    places.push_back(place);
  }
}

int Modules::function(const Module& module, std::string text) {
  if (text.empty())
    text = is_file(module.path) ? fmt::format("[{}]", module.file_name()) : module.path;
  if (text.size() > kMaxNameBytes) text.replace(kMaxNameBytes, std::string::npos, "...");
  return recording_.name(
      spool::make_name("function", std::move(text), std::string(module.file_name())));
}

void Modules::note_missing(const Module& module, std::string_view what, std::string_view why) {
  recording_.note("cpu-symbols-missing",
                  fmt::format("call paths lack the {} of {}: {}", what, module.path, why));
}

}  // namespace rankscope::sampling
