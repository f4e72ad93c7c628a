// What unwinding needs of one program or shared library. Names come later, from symbols.hpp.
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/sampling/call_paths/frame_rule.hpp"

namespace rankscope::sampling {

class ObjectFile {
 public:
  // Gives null for what is not a readable ELF file.
  static std::unique_ptr<ObjectFile> read(int descriptor);

  // The address, as linked, of the code at `file_offset`. The others take such an address.
  [[nodiscard]] std::optional<std::uint64_t> address_of(std::uint64_t file_offset) const;

  [[nodiscard]] std::optional<std::uint64_t> function_start(std::uint64_t address) const;
  [[nodiscard]] FrameRule rule_at(std::uint64_t address) const;

  // Roughly what it holds in memory.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct Segment {
    std::uint64_t file_offset, bytes, address;
  };
  struct IndexEntry {
    std::int32_t function, description;
  };

  void read_function_index(const GElf_Phdr& header);

  std::unique_ptr<Elf, int (*)(Elf*)> elf_{nullptr, elf_end};
  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> tables_{nullptr, dwarf_cfi_end};
  std::vector<Segment> segments_;
  std::span<const IndexEntry> function_index_;
  std::uint64_t function_index_address_ = 0;
  std::size_t bytes_ = 0;
};

// The address, as linked, of each of those dynamic symbols, or 0 where the file defines none.
std::vector<std::uint64_t> exported_addresses(int descriptor,
                                              std::span<const std::string_view> names);

}  // namespace rankscope::sampling
