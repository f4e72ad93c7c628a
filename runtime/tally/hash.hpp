#pragma once

#include <cstdint>

namespace rankscope::tally {

// Rounds are known by this alone, so it must be the same on every node and use all its bits.
constexpr std::uint64_t hash_of(auto... numbers) {
  std::uint64_t hash = 0;
  ((hash = (hash + static_cast<std::uint64_t>(numbers) + 1) * 0x9E3779B97F4A7C15,
    hash ^= hash >> 29),
   ...);
  return hash;
}

}  // namespace rankscope::tally
