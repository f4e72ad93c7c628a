// A loaded file's imports, and how to change what they lead to.
#pragma once

#include <link.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace rankscope::recorder {

// The loaded file at `index` in the loader's list, or else the one that holds `address`.
struct ImageSearch {
  std::size_t index = SIZE_MAX;
  const void* address = nullptr;
  dl_phdr_info found{};
  std::size_t count = 0;

  ImageSearch& run();
};

class Image {
 public:
  explicit Image(const dl_phdr_info& info);

  [[nodiscard]] const void* address() const { return symbols_; }
  [[nodiscard]] bool holds(const void* address) const;
  // The first library that it needs whose name holds `part`, or null.
  [[nodiscard]] const char* needed_library(const char* part) const;

  enum class Imports : bool { kAddresses, kAll };
  // Calls visit(symbol, name, slot) for each. With kAll, a slot may not have been bound yet.
  void for_each_import(Imports which, auto visit) const {
    if (symbols_ == nullptr || strings_ == nullptr || has_text_relocations_) return;
    for (const auto& table : {addresses_, which == Imports::kAll ? calls_ : Relocations()}) {
      for (const ElfW(Rela) & relocation : table) {
        const ElfW(Sym)& symbol = symbols_[ELF64_R_SYM(relocation.r_info)];
        if (symbol.st_shndx != SHN_UNDEF) continue;
        visit(symbol, strings_ + symbol.st_name,
              reinterpret_cast<void**>(base_ + relocation.r_offset));
      }
    }
  }

  // Writes a slot of this file's, even one that the loader has made read-only.
  void store(void** slot, void* value) const;

 private:
  using Relocations = std::span<const ElfW(Rela)>;

  void read_dynamic_section();

  ElfW(Addr) base_;
  std::span<const ElfW(Phdr)> segments_;
  const ElfW(Phdr) * read_only_ = nullptr;
  const ElfW(Dyn) * dynamic_ = nullptr;
  const ElfW(Sym) * symbols_ = nullptr;
  const char* strings_ = nullptr;
  Relocations addresses_, calls_;
  bool has_text_relocations_ = false;
};

}  // namespace rankscope::recorder
