#include "runtime/sampling/call_paths/object_file.hpp"

#include <dwarf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace rankscope::sampling {
namespace {

constexpr std::size_t kSessionBytes = 32UL << 10;

// Read, not mapped: a rebuild that truncates the file must not kill the agent with SIGBUS.
Elf* open_elf(int descriptor) {
  elf_version(EV_CURRENT);
  return elf_begin(descriptor, ELF_C_READ, nullptr);
}

void for_each_section(Elf* elf, auto visit) {
  std::size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0) return;
  for (Elf_Scn* section = elf_nextscn(elf, nullptr); section != nullptr;
       section = elf_nextscn(elf, section)) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    const char* name = elf_strptr(elf, names, header.sh_name);
    visit(section, header, std::string_view(name != nullptr ? name : ""));
  }
}

}  // namespace

std::unique_ptr<ObjectFile> ObjectFile::read(int descriptor) {
  auto object = std::make_unique<ObjectFile>();
  object->elf_.reset(open_elf(descriptor));
  Elf* elf = object->elf_.get();
  std::size_t count = 0;
  if (elf == nullptr || elf_getphdrnum(elf, &count) != 0) return nullptr;
  for (std::size_t index = 0; index < count; ++index) {
    GElf_Phdr header;
    if (gelf_getphdr(elf, static_cast<int>(index), &header) == nullptr) return nullptr;
    if (header.p_type == PT_GNU_EH_FRAME) object->read_function_index(header);
    if (header.p_type == PT_LOAD)
      object->segments_.push_back({header.p_offset, header.p_filesz, header.p_vaddr});
  }
  object->tables_.reset(dwarf_getcfi_elf(elf));
  object->bytes_ = kSessionBytes;
  for_each_section(elf, [&](Elf_Scn*, const GElf_Shdr& header, std::string_view name) {
    if (name.starts_with(".eh_frame")) object->bytes_ += header.sh_size;
  });
  elf_cntl(elf, ELF_C_FDDONE);
  return object;
}

// .eh_frame_hdr lists where every function starts, stripped or not; libdw does not pass that on.
void ObjectFile::read_function_index(const GElf_Phdr& header) {
  constexpr std::size_t kHeadingWords = 3;
  constexpr unsigned char kUsualForm[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                          DW_EH_PE_datarel | DW_EH_PE_sdata4};
  const Elf_Data* data = elf_getdata_rawchunk(
      elf_.get(), static_cast<std::int64_t>(header.p_offset), header.p_filesz, ELF_T_WORD);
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

std::optional<std::uint64_t> ObjectFile::address_of(std::uint64_t file_offset) const {
  for (const Segment& segment : segments_) {
    const std::uint64_t within = file_offset - segment.file_offset;
    if (within < segment.bytes) return segment.address + within;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> ObjectFile::function_start(std::uint64_t address) const {
  const auto relative = static_cast<std::int64_t>(address - function_index_address_);
  const auto after = std::ranges::upper_bound(function_index_, relative, {}, &IndexEntry::function);
  if (after == function_index_.begin()) return std::nullopt;
  return function_index_address_ + std::prev(after)->function;
}

FrameRule ObjectFile::rule_at(std::uint64_t address) const {
  Dwarf_Frame* frame = nullptr;
  if (tables_ == nullptr || dwarf_cfi_addrframe(tables_.get(), address, &frame) != 0) {
    return {};
  }
  const std::unique_ptr<void, void (*)(void*)> owner(frame, std::free);
  return FrameRule(frame);
}

std::vector<std::uint64_t> exported_addresses(int descriptor,
                                              std::span<const std::string_view> names) {
  std::vector<std::uint64_t> addresses(names.size());
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(open_elf(descriptor), elf_end);
  for_each_section(elf.get(), [&](Elf_Scn* section, const GElf_Shdr& header, std::string_view) {
    Elf_Data* symbols = header.sh_type == SHT_DYNSYM ? elf_getdata(section, nullptr) : nullptr;
    GElf_Sym symbol;
    for (int index = 0; gelf_getsym(symbols, index, &symbol) != nullptr; ++index) {
      const char* name = elf_strptr(elf.get(), header.sh_link, symbol.st_name);
      if (name == nullptr || symbol.st_shndx == SHN_UNDEF) continue;
      const auto wanted = std::find(names.begin(), names.end(), name);
      if (wanted != names.end()) addresses[wanted - names.begin()] = symbol.st_value;
    }
  });
  return addresses;
}

}  // namespace rankscope::sampling
