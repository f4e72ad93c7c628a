#include "runtime/sort/ordering.hpp"

#include <array>
#include <numeric>

namespace rankscope::sort {

void radix_sort(std::vector<std::uint64_t>& words, std::vector<std::uint64_t>& spare, int low_bit,
                int high_bit) {
  if (std::is_sorted(words.begin(), words.end())) return;
  constexpr int kDigitBits = 11;
  constexpr std::uint64_t kDigits = 1 << kDigitBits;
  spare.resize(words.size());
  for (int shift = low_bit; shift < high_bit; shift += kDigitBits) {
    std::array<std::uint32_t, kDigits> places{};
    for (const std::uint64_t word : words) ++places[(word >> shift) % kDigits];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::uint32_t{0});
    for (const std::uint64_t word : words) spare[places[(word >> shift) % kDigits]++] = word;
    words.swap(spare);
  }
}

}  // namespace rankscope::sort
