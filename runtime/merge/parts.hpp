// Which parts there are, and which writer reads which of their blocks.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace rankscope::merge {

struct FoundPart {
  std::string folder;
  std::int64_t bytes = 0;
};

void fields(auto& io, FoundPart& it) { io(it.folder, it.bytes); }

// Every node folder at or below these. Throws if one of them holds none.
std::vector<FoundPart> find_parts(const std::vector<std::string>& places);

// One writer's piece of a part: the blocks whose scattered number lies in [from, to) of 2^32. So a
// piece spans the whole run, and the writers that share a part stay busy together.
struct Partition {
  static constexpr std::uint64_t kWhole = std::uint64_t{1} << 32;

  std::filesystem::path folder;
  std::uint64_t from = 0, to = kWhole;

  // One partition of each part also speaks for its catalog.
  [[nodiscard]] bool leads() const { return from == 0; }
  [[nodiscard]] bool has_block(std::uint32_t number) const {
    const std::uint32_t scattered = number * 2'654'435'769U;  // the golden ratio
    return scattered >= from && scattered < to;
  }
};

Partition equal_partition(const std::filesystem::path& folder, int index, int count);

// Cuts the parts, laid end to end, into equal numbers of bytes.
std::vector<Partition> partitions_of(const std::vector<FoundPart>& parts, int writer, int writers);

}  // namespace rankscope::merge
