// The symbols and unwind tables of one program or shared library.
#pragma once

#include <elfutils/libdwfl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/sampling/call_paths/frame_rule.hpp"

namespace rankscope::sampling {

class ObjectFile {
 public:
  // Each gives null for what is not a readable ELF file.
  static std::unique_ptr<ObjectFile> read(int descriptor);
  static std::unique_ptr<ObjectFile> read_vdso();

  // The address, as linked, of the code at `file_offset`. The others take such an address.
  [[nodiscard]] std::optional<std::uint64_t> address_of(std::uint64_t file_offset) const;

  [[nodiscard]] std::string symbol_at(std::uint64_t address) const;  // demangled, or empty
  [[nodiscard]] std::optional<std::uint64_t> function_start(std::uint64_t address) const;
  [[nodiscard]] FrameRule rule_at(std::uint64_t address) const;

  // Roughly what it holds in memory.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct Segment {
    std::uint64_t file_offset, bytes, address;
  };
  struct Symbol {
    std::uint64_t address, bytes;
    const char* name;
  };
  struct IndexEntry {
    std::int32_t function, description;
  };

  bool load(Elf* elf);
  void read_function_index(Elf* elf, const GElf_Phdr& header);
  void read_symbols(Dwfl_Module* module);

  std::vector<char> image_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{nullptr, dwfl_end};
  Dwarf_CFI* tables_ = nullptr;
  Dwarf_Addr tables_bias_ = 0;
  std::vector<Segment> segments_;
  std::vector<Symbol> symbols_;  // by address
  std::span<const IndexEntry> function_index_;
  std::uint64_t function_index_address_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace rankscope::sampling
