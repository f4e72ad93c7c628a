// The table behind the communication matrix and the flame graph.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/report/page/page.hpp"

namespace rankscope::report::page {

constexpr std::size_t kCellBudget = 150'000;

// Two sums, by rank and a second key. Over budget, neighbouring ranks are grouped in twos, fours,
// ...
class RankGrid {
 public:
  RankGrid(std::size_t budget, bool column_is_rank)
      : budget_(budget), column_is_rank_(column_is_rank) {}

  void add(std::uint32_t rank, std::uint32_t column, std::int64_t first, std::int64_t second) {
    add_to(rank, column, shift_, {bounded(first), bounded(second)});
    while (cells_.size() > budget_ && shift_ < 30) {
      ++shift_;
      for (const auto& [key, sums] : std::exchange(cells_, {})) add_to(key >> 32U, key, 1, sums);
    }
  }

  void write(Page& page, const std::string& as) const {
    using Cell = std::pair<std::uint64_t, Sums>;
    std::vector<Cell> cells(cells_.begin(), cells_.end());
    std::sort(cells.begin(), cells.end());
    page.put(as + ".row", cells, [](const Cell& cell) { return cell.first >> 32U; });
    page.put(as + ".column", cells, [](const Cell& cell) { return cell.first & 0xffffffffU; });
    page.put(as + ".first", cells, [](const Cell& cell) { return cell.second.first; });
    page.put(as + ".second", cells, [](const Cell& cell) { return cell.second.second; });
    page.put(as + ".group", std::int64_t{1} << shift_);
  }

 private:
  using Sums = std::pair<std::int64_t, std::int64_t>;

  void add_to(std::uint32_t row, std::uint32_t column, unsigned shift, const Sums& more) {
    Sums& sums =
        cells_[std::uint64_t{row >> shift} << 32U | column >> (column_is_rank_ ? shift : 0)];
    sums = {bounded(sums.first + more.first), bounded(sums.second + more.second)};
  }

  std::size_t budget_;
  bool column_is_rank_;
  unsigned shift_ = 0;
  std::unordered_map<std::uint64_t, Sums> cells_;
};

}  // namespace rankscope::report::page
