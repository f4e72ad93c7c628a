#include "runtime/sort/ordering.hpp"

#include <array>
#include <numeric>

namespace rankscope::sort {

void radix_sort(std::vector<std::uint64_t>& words, std::vector<std::uint64_t>& spare, int low_bit,
                int high_bit) {
  if (std::is_sorted(words.begin(), words.end())) return;
  constexpr int kDigitBits = 11, kMostDigits = 3;
  static_assert(kDigitBits * kMostDigits == kMaxRadixBits);
  constexpr std::uint64_t kDigits = 1 << kDigitBits;
  spare.resize(words.size());
  // All digits are counted in one pass, since neighbours often share one and must wait their turn.
  std::array<std::array<std::uint32_t, kDigits>, kMostDigits> places{};
  for (const std::uint64_t word : words) {
    const std::uint64_t key = word >> low_bit;
    ++places[0][key % kDigits];
    ++places[1][(key >> kDigitBits) % kDigits];
    ++places[2][(key >> 2 * kDigitBits) % kDigits];
  }
  auto* next = places.data();
  for (int shift = low_bit; shift < high_bit; shift += kDigitBits, ++next) {
    std::exclusive_scan(next->begin(), next->end(), next->begin(), std::uint32_t{0});
    for (const std::uint64_t word : words) spare[(*next)[(word >> shift) % kDigits]++] = word;
    words.swap(spare);
  }
}

}  // namespace rankscope::sort
