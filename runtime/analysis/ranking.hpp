// Sums across ranks, and the largest items of a list.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

// For sizes, which in a damaged file can be any number. Neither may be negative.
constexpr std::int64_t saturating_sum(std::int64_t sum, std::int64_t more) {
  return sum + std::min(more, std::numeric_limits<std::int64_t>::max() - sum);
}

// Takes each rank's value once.
class SpreadBuilder {
 public:
  void add(std::int32_t rank, std::int64_t ns);
  [[nodiscard]] Spread over(std::size_t ranks) const;

 private:
  Spread spread_;
  double sum_ns_ = 0;
  std::size_t added_ = 0;
};

// Sorts, and drops what is repeated.
template <typename Item>
void make_set(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

// Lists that can grow with the run are cut to this many rows.
constexpr std::size_t kMaxRows = 10'000;

// The indexes of the largest positive weights, largest first, and in order among equals.
std::vector<std::size_t> largest(const std::vector<std::int64_t>& weights,
                                 std::size_t most = kMaxRows);

// The indexes of the items with the largest positive weights.
template <typename Item, typename Weigh>
std::vector<std::size_t> largest_by(const std::vector<Item>& items, Weigh weigh,
                                    std::size_t most = kMaxRows) {
  std::vector<std::int64_t> weights(items.size());
  std::transform(items.begin(), items.end(), weights.begin(), weigh);
  return largest(weights, most);
}

// Leaves only those items, largest first.
template <typename Item, typename Weigh>
void keep_largest(std::vector<Item>& items, Weigh weigh, std::size_t most = kMaxRows) {
  std::vector<Item> kept;
  for (const std::size_t index : largest_by(items, weigh, most)) {
    kept.push_back(std::move(items[index]));
  }
  items = std::move(kept);
}

}  // namespace rankscope::analysis
