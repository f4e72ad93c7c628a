#include "runtime/sampling/call_paths/object_file.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <tuple>
#include <utility>

namespace rankscope::sampling {
namespace {

constexpr std::size_t kSessionBytes = 32UL << 10;

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

int hand_over_elf(Dwfl_Module* /*module*/, void** user_data, const char* /*name*/,
                  Dwarf_Addr /*base*/, char** /*path*/, Elf** elf) {
  *elf = static_cast<Elf*>(std::exchange(*user_data, nullptr));
  return -1;
}

// Debug files are sought by build id under /usr/lib/debug. libdw's standard search would go on to
// ask debuginfod servers.
constexpr Dwfl_Callbacks kCallbacks{.find_elf = hand_over_elf,
                                    .find_debuginfo = dwfl_build_id_find_debuginfo};

// Of several names for one function, the one that users call: `write` and not `__write`.
auto plainness(std::string_view name) {
  return std::tuple(name.find_first_not_of('_'), name.size(), name);
}

std::size_t table_bytes(Elf* elf) {
  std::size_t bytes = 0;
  std::size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0) return 0;
  for (Elf_Scn* section = elf_nextscn(elf, nullptr); section != nullptr;
       section = elf_nextscn(elf, section)) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    const char* name = elf_strptr(elf, names, header.sh_name);
    if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM ||
        header.sh_type == SHT_STRTAB ||
        (name != nullptr && std::string_view(name).starts_with(".eh_frame"))) {
      bytes += header.sh_size;
    }
  }
  return bytes;
}

}  // namespace

std::unique_ptr<ObjectFile> ObjectFile::read(int descriptor) {
  elf_version(EV_CURRENT);
  auto object = std::make_unique<ObjectFile>();
  // Read, not mapped: a rebuild that truncates the file must not kill the agent with SIGBUS.
  if (!object->load(elf_begin(descriptor, ELF_C_READ, nullptr))) return nullptr;
  return object;
}

// The kernel maps the same one into every 64-bit process.
std::unique_ptr<ObjectFile> ObjectFile::read_vdso() {
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return nullptr;
  elf_version(EV_CURRENT);
  auto object = std::make_unique<ObjectFile>();
  const auto* start = reinterpret_cast<const char*>(header);
  object->image_.assign(start, start + header->e_shoff + header->e_shnum * header->e_shentsize);
  if (!object->load(elf_memory(object->image_.data(), object->image_.size()))) return nullptr;
  return object;
}

bool ObjectFile::load(Elf* elf) {
  std::unique_ptr<Elf, int (*)(Elf*)> owner(elf, elf_end);
  std::size_t count = 0;
  if (elf == nullptr || elf_getphdrnum(elf, &count) != 0) return false;
  std::optional<std::uint64_t> start;
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < count; ++index) {
    GElf_Phdr header;
    if (gelf_getphdr(elf, static_cast<int>(index), &header) == nullptr) return false;
    if (header.p_type == PT_GNU_EH_FRAME) read_function_index(elf, header);
    if (header.p_type != PT_LOAD) continue;
    if (!start) start = header.p_vaddr & -header.p_align;
    end = std::max(end, header.p_vaddr + header.p_memsz);
    segments_.push_back({header.p_offset, header.p_filesz, header.p_vaddr});
  }
  session_.reset(dwfl_begin(&kCallbacks));
  if (!start || !session_) return false;

  // Placed where it was linked, so that one copy serves every process.
  Dwfl_Module* module = dwfl_report_module(session_.get(), "object", *start, end);
  if (module == nullptr || dwfl_report_end(session_.get(), nullptr, nullptr) != 0) return false;
  void** user_data = nullptr;
  dwfl_module_info(module, &user_data, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  *user_data = owner.release();
  Dwarf_Addr bias = 0;
  if (dwfl_module_getelf(module, &bias) == nullptr) return false;

  tables_ = dwfl_module_eh_cfi(module, &tables_bias_);
  read_symbols(module);
  bytes_ = kSessionBytes + table_bytes(elf) + symbols_.capacity() * sizeof(Symbol);
  elf_cntl(elf, ELF_C_FDDONE);
  return true;
}

// .eh_frame_hdr lists where every function starts, stripped or not; libdw does not pass that on.
void ObjectFile::read_function_index(Elf* elf, const GElf_Phdr& header) {
  constexpr std::size_t kHeadingWords = 3;
  constexpr unsigned char kUsualForm[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                          DW_EH_PE_datarel | DW_EH_PE_sdata4};
  const Elf_Data* data = elf_getdata_rawchunk(elf, static_cast<std::int64_t>(header.p_offset),
                                              header.p_filesz, ELF_T_WORD);
  if (data == nullptr || data->d_size < kHeadingWords * 4 ||
      std::memcmp(data->d_buf, kUsualForm, sizeof kUsualForm) != 0) {
    return;
  }
  const auto* words = static_cast<const std::uint32_t*>(data->d_buf);
  const std::size_t room = (data->d_size - kHeadingWords * 4) / sizeof(IndexEntry);
  function_index_ = {reinterpret_cast<const IndexEntry*>(words + kHeadingWords),
                     std::min<std::size_t>(words[2], room)};
  function_index_address_ = header.p_vaddr;
}

// libdw's own look-up reads the whole table each time.
void ObjectFile::read_symbols(Dwfl_Module* module) {
  const int count = dwfl_module_getsymtab(module);
  for (int index = 1; index < count; ++index) {
    GElf_Sym symbol;
    GElf_Addr address = 0;
    GElf_Word section = SHN_UNDEF;
    const char* name =
        dwfl_module_getsym_info(module, index, &symbol, &address, &section, nullptr, nullptr);
    if (name == nullptr || *name == '\0' || section == SHN_UNDEF) continue;
    if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC) {
      symbols_.push_back({address, symbol.st_size, name});
    }
  }
  std::sort(symbols_.begin(), symbols_.end(), [](const Symbol& left, const Symbol& right) {
    if (left.address != right.address) return left.address < right.address;
    return plainness(left.name) < plainness(right.name);
  });
  const auto is_alias = [](const Symbol& left, const Symbol& right) {
    return left.address == right.address;
  };
  symbols_.erase(std::unique(symbols_.begin(), symbols_.end(), is_alias), symbols_.end());
  symbols_.shrink_to_fit();
}

std::optional<std::uint64_t> ObjectFile::address_of(std::uint64_t file_offset) const {
  for (const Segment& segment : segments_) {
    const std::uint64_t within = file_offset - segment.file_offset;
    if (within < segment.bytes) return segment.address + within;
  }
  return std::nullopt;
}

std::string ObjectFile::symbol_at(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(symbols_, address, {}, &Symbol::address);
  if (after == symbols_.begin()) return {};
  const Symbol& symbol = *std::prev(after);
  // Assembly often gives no size. In a stripped file, the nearest symbol is often another function.
  const bool covers = symbol.bytes > 0 ? address - symbol.address < symbol.bytes
                                       : function_start(address).value_or(0) <= symbol.address;
  if (!covers) return {};
  std::string name(symbol.name, std::strcspn(symbol.name, "@"));
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, Free> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr));
  return plain ? plain.get() : name;
}

std::optional<std::uint64_t> ObjectFile::function_start(std::uint64_t address) const {
  const auto relative = static_cast<std::int64_t>(address - function_index_address_);
  const auto after = std::ranges::upper_bound(function_index_, relative, {}, &IndexEntry::function);
  if (after == function_index_.begin()) return std::nullopt;
  return function_index_address_ + std::prev(after)->function;
}

FrameRule ObjectFile::rule_at(std::uint64_t address) const {
  Dwarf_Frame* frame = nullptr;
  if (tables_ == nullptr || dwarf_cfi_addrframe(tables_, address - tables_bias_, &frame) != 0) {
    return {};
  }
  const std::unique_ptr<Dwarf_Frame, Free> owner(frame);
  return FrameRule(frame);
}

}  // namespace rankscope::sampling
