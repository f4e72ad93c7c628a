#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace rankscope::sort {

constexpr int kMaxRadixBits = 33;

// Sorts words by their bits from `low_bit` up, keeping ties in order. No word has `high_bit` or
// more, which is at most kMaxRadixBits higher.
void radix_sort(std::vector<std::uint64_t>& words, std::vector<std::uint64_t>& spare, int low_bit,
                int high_bit);

// The stable order of some rows, found without moving them: a radix sort on the top of each row's
// lead, and comparisons only among rows that this leaves tied.
template <typename Row>
class Ordering {
 public:
  static constexpr std::size_t kBytesPerRow = 2 * sizeof(std::uint64_t);

  void sort(std::span<const Row> rows) {
    rows_ = rows.data();
    words_.resize(rows.size());
    std::uint64_t least = ~std::uint64_t{0};
    std::uint64_t most = 0;
    for (std::size_t index = 0; index < rows.size(); ++index) {
      words_[index] = rows[index].lead();
      least = std::min(least, words_[index]);
      most = std::max(most, words_[index]);
    }
    const int width = static_cast<int>(std::bit_width(most - least));
    const int dropped = std::max(0, width - kLeadBits);
    for (std::size_t index = 0; index < rows.size(); ++index) {
      words_[index] = (words_[index] - least) >> dropped << kIndexBits | index;
    }
    radix_sort(words_, spare_, kIndexBits, kIndexBits + width - dropped);
    break_ties();
  }

  [[nodiscard]] std::size_t size() const { return words_.size(); }
  const Row& operator[](std::size_t place) const { return row_of(words_[place]); }
  void prefetch(std::size_t place) const {
    const char* row = reinterpret_cast<const char*>(&(*this)[std::min(place, size() - 1)]);
    __builtin_prefetch(row);
    __builtin_prefetch(row + sizeof(Row) - 1);
  }

 private:
  static constexpr int kLeadBits = kMaxRadixBits;
  static constexpr int kIndexBits = 64 - kLeadBits;

  [[nodiscard]] const Row& row_of(std::uint64_t word) const {
    return rows_[word << kLeadBits >> kLeadBits];
  }

  void break_ties() {
    const auto before = [this](std::uint64_t left, std::uint64_t right) {
      return row_of(left) < row_of(right) || (left < right && !(row_of(right) < row_of(left)));
    };
    for (auto first = words_.begin(); first != words_.end();) {
      auto last = first + 1;
      while (last != words_.end() && (*last ^ *first) >> kIndexBits == 0) ++last;
      if (last - first > 1 && !std::is_sorted(first, last, before)) std::sort(first, last, before);
      first = last;
    }
  }

  const Row* rows_ = nullptr;
  std::vector<std::uint64_t> words_, spare_;
};

}  // namespace rankscope::sort
