#include "runtime/recorder/image.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace rankscope::recorder {
namespace {

bool is_loaded_at(const void* address, ElfW(Addr) base, std::span<const ElfW(Phdr)> segments) {
  const ElfW(Addr) offset = reinterpret_cast<ElfW(Addr)>(address) - base;
  return std::ranges::any_of(segments, [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  });
}

}  // namespace

ImageSearch& ImageSearch::run() {
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
    auto& self = *static_cast<ImageSearch*>(data);
    if (self.count++ == self.index ||
        is_loaded_at(self.address, info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum})) {
      self.found = *info;
    }
    return 0;
  };
  dl_iterate_phdr(visit, this);
  return *this;
}

Image::Image(const dl_phdr_info& info)
    : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {
  for (const ElfW(Phdr) & segment : segments_) {
    if (segment.p_type == PT_DYNAMIC)
      dynamic_ = reinterpret_cast<ElfW(Dyn)*>(base_ + segment.p_vaddr);
    if (segment.p_type == PT_GNU_RELRO) read_only_ = &segment;
  }
  if (dynamic_ != nullptr) read_dynamic_section();
}

void Image::read_dynamic_section() {
  const ElfW(Rela)* addresses = nullptr;
  const ElfW(Rela)* calls = nullptr;
  std::size_t address_count = 0;
  std::size_t call_count = 0;
  std::size_t relative_count = 0;
  for (const ElfW(Dyn)* entry = dynamic_; entry->d_tag != DT_NULL; ++entry) {
    const ElfW(Addr) value = entry->d_un.d_ptr;
    const auto* address =
        reinterpret_cast<const void*>(value < base_ ? base_ + value : value);  // if not relocated
    if (entry->d_tag == DT_SYMTAB) symbols_ = static_cast<const ElfW(Sym)*>(address);
    if (entry->d_tag == DT_STRTAB) strings_ = static_cast<const char*>(address);
    if (entry->d_tag == DT_RELA) addresses = static_cast<const ElfW(Rela)*>(address);
    if (entry->d_tag == DT_JMPREL) calls = static_cast<const ElfW(Rela)*>(address);
    if (entry->d_tag == DT_RELASZ) address_count = value / sizeof(ElfW(Rela));
    if (entry->d_tag == DT_PLTRELSZ) call_count = value / sizeof(ElfW(Rela));
    if (entry->d_tag == DT_RELACOUNT) relative_count = value;
    if (entry->d_tag == DT_TEXTREL) has_text_relocations_ = true;
  }
  if (addresses != nullptr && relative_count <= address_count)
    addresses_ = Relocations(addresses, address_count).subspan(relative_count);
  if (calls != nullptr) calls_ = {calls, call_count};
}

bool Image::holds(const void* address) const { return is_loaded_at(address, base_, segments_); }

const char* Image::needed_library(const char* part) const {
  for (const ElfW(Dyn)* entry = dynamic_; strings_ != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED && std::strstr(strings_ + entry->d_un.d_val, part) != nullptr)
      return strings_ + entry->d_un.d_val;
  }
  return nullptr;
}

void Image::store(void** slot, void* value) const {
  const ElfW(Addr) page_bytes = getauxval(AT_PAGESZ);
  const auto page_of = [&](ElfW(Addr) address) { return address & ~(page_bytes - 1); };
  const ElfW(Addr) page = page_of(reinterpret_cast<ElfW(Addr)>(slot));
  const bool is_protected = read_only_ != nullptr && page >= page_of(base_ + read_only_->p_vaddr) &&
                            page < page_of(base_ + read_only_->p_vaddr + read_only_->p_memsz);
  void* start = reinterpret_cast<void*>(page);
  if (is_protected && mprotect(start, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (is_protected) mprotect(start, page_bytes, PROT_READ);
}

}  // namespace rankscope::recorder
