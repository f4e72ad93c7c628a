#include "runtime/analysis/ranking.hpp"

#include <cmath>

namespace rankscope::analysis {

void SpreadBuilder::add(std::int32_t rank, std::int64_t ns) {
  if (added_ == 0 || ns < spread_.min_ns) spread_.min_ns = ns;
  if (added_ == 0 || ns > spread_.max_ns || (ns == spread_.max_ns && rank < spread_.max_rank)) {
    spread_.max_ns = ns;
    spread_.max_rank = rank;
  }
  sum_ns_ += static_cast<double>(ns);
  ++added_;
}

Spread SpreadBuilder::over(std::size_t ranks) const {
  Spread spread = spread_;
  if (added_ < ranks) spread.min_ns = 0;
  spread.mean_ns = std::llround(sum_ns_ / static_cast<double>(std::max({ranks, added_, 1UL})));
  return spread;
}

std::vector<std::size_t> largest(const std::vector<std::int64_t>& weights, std::size_t most) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    if (weights[index] > 0) order.push_back(index);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t index) { return weights[index]; });
  order.resize(std::min(order.size(), most));
  return order;
}

}  // namespace rankscope::analysis
