// The distributed half of the sort. Every writer brings its own sorted rows; in each round, every
// receiver gets one exact slice of the order of them all. Slices are cut by counting, not by value,
// so they stay equal however skewed the rows are, and each HDF5 chunk has one writer.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <vector>

#include "runtime/merge/writer_group.hpp"
#include "runtime/sort/sorter.hpp"

namespace rankscope::merge {

// The writers that get rows, spread evenly, and so over as many nodes as can be.
struct Receivers {
  int count = 1;

  [[nodiscard]] int writer(int receiver, const WriterGroup& group) const {
    return static_cast<int>(std::int64_t{receiver} * group.size() / count);
  }
  // This writer's number among them, or -1.
  [[nodiscard]] int mine(const WriterGroup& group) const {
    for (int receiver = 0; receiver < count; ++receiver) {
      if (writer(receiver, group) == group.me()) return receiver;
    }
    return -1;
  }
};

struct SliceSizes {
  std::int64_t total_rows = 0;
  std::int64_t chunk_rows = 1;  // a slice is a multiple of this, except at the very end
  std::int64_t slice_rows = 1;  // and no more than this
};

template <typename Row>
class DistributedSort {
 public:
  // The rows waiting to go, a slice, and its ordering.
  static constexpr std::size_t kBytesPerSliceRow =
      5 * sizeof(Row) / 2 + sort::Ordering<Row>::kBytesPerRow;

  DistributedSort(WriterGroup& group, sort::Sorter<Row>& source, Receivers receivers,
                  SliceSizes sizes)
      : group_(group),
        source_(source),
        receivers_(receivers),
        sizes_(sizes),
        random_(group.me() + 1) {}

  // Collective. False when every row has been sorted.
  bool next() {
    const std::int64_t left = sizes_.total_rows - sorted_;
    if (left == 0) return false;
    const std::int64_t chunks = (left - 1) / receivers_.count / sizes_.chunk_rows + 1;
    const std::int64_t each = std::min(sizes_.slice_rows, chunks * sizes_.chunk_rows);
    const std::int64_t round = std::min(left, each * receivers_.count);
    const int mine = receivers_.mine(group_);
    const std::int64_t before = mine < 0 ? round : std::min(round, mine * each);
    first_row_ = sorted_ + before;
    slice_.resize(std::min(each, round - before));
    if (group_.size() == 1) {
      group_.together([&] { source_.read(slice_); });
    } else {
      std::size_t arrived = 0;
      for (std::int64_t moved = 0; moved < round;) moved += move_some(moved, round, each, arrived);
    }
    ordering_.sort(slice_);
    sorted_ += round;
    return true;
  }

  // This writer's slice of the round, which may be empty, and its place among all rows.
  [[nodiscard]] const sort::Ordering<Row>& rows() const { return ordering_; }
  [[nodiscard]] std::int64_t first_row() const { return first_row_; }
  [[nodiscard]] double fraction_done() const {
    return static_cast<double>(sorted_) / static_cast<double>(sizes_.total_rows);
  }

 private:
  // One of the waiting rows, made unique by where it waits.
  struct Mark {
    double priority = HUGE_VAL;  // the least wins; at infinity, there is no row
    Row row;
    int writer = 0;
    std::int64_t place = 0;

    bool operator<(const Mark& other) const {
      if (priority != other.priority) return priority < other.priority;
      return writer < other.writer ? !(other.row < row) : row < other.row;
    }
  };

  // Where one cut must lie: among this writer's waiting rows, and summed over all writers.
  struct Bracket {
    std::int64_t target, low, high, low_sum, high_sum;
    [[nodiscard]] bool open() const { return low_sum < target && target < high_sum; }
  };

  void refill() {
    const std::int64_t room = std::min(sizes_.slice_rows * 3 / 2, source_.rows());
    waiting_.resize(room);
    std::copy(waiting_.begin() + sent_, waiting_.begin() + held_, waiting_.begin());
    held_ -= std::exchange(sent_, 0);
    const std::size_t count = source_.read(std::span(waiting_).subspan(held_));
    held_ += static_cast<std::int64_t>(count);
    read_ += static_cast<std::int64_t>(count);
  }

  // How many waiting rows come no later than the mark, given that this is from `low` to `high`.
  [[nodiscard]] std::int64_t count_through(const Mark& mark, std::int64_t low,
                                           std::int64_t high) const {
    if (mark.writer == group_.me()) return mark.place + 1;
    const Row* const rows = waiting_.data();
    return (group_.me() < mark.writer ? std::upper_bound(rows + low, rows + high, mark.row)
                                      : std::lower_bound(rows + low, rows + high, mark.row)) -
           rows;
  }

  // The waiting rows that no writer's unread ones can precede.
  [[nodiscard]] std::int64_t count_safe() const {
    Mark limit;
    if (read_ < source_.rows()) limit = {0, waiting_[held_ - 1], group_.me(), held_ - 1};
    group_.keep_least(std::span(&limit, 1));
    return limit.priority == 0 ? count_through(limit, 0, held_) : held_;
  }

  // A guess at the cut. A writer's guess wins with a chance in proportion to its rows in doubt.
  Mark propose(const Bracket& cut, bool halve) {
    const auto doubtful = static_cast<double>(cut.high - cut.low);
    if (!cut.open() || doubtful == 0) return {};
    const double fraction = halve ? 0.5
                                  : static_cast<double>(cut.target - cut.low_sum) /
                                        static_cast<double>(cut.high_sum - cut.low_sum);
    const std::int64_t place = cut.low + static_cast<std::int64_t>(fraction * doubtful);
    return {std::exponential_distribution<>(doubtful)(random_), waiting_[place], group_.me(),
            place};
  }

  // Closes every bracket. Interpolation usually needs a few steps; halving bounds the worst case.
  void narrow(std::vector<Bracket>& cuts) {
    std::vector<Mark> marks(cuts.size());
    std::vector<std::int64_t> counts(cuts.size());
    for (int step = 0; std::ranges::any_of(cuts, &Bracket::open); ++step) {
      for (std::size_t at = 0; at < cuts.size(); ++at) {
        marks[at] = propose(cuts[at], step > 6 && step % 2 == 1);
      }
      group_.keep_least(std::span(marks));
      for (std::size_t at = 0; at < cuts.size(); ++at) {
        counts[at] = cuts[at].open() ? count_through(marks[at], cuts[at].low, cuts[at].high) : 0;
      }
      std::vector<std::int64_t> sums = counts;
      group_.sum(sums);
      for (std::size_t at = 0; at < cuts.size(); ++at) {
        Bracket& cut = cuts[at];
        if (!cut.open()) continue;
        if (sums[at] <= cut.target) {
          cut.low = counts[at];
          cut.low_sum = sums[at];
        } else {
          cut.high = counts[at] - (marks[at].writer == group_.me() ? 1 : 0);
          cut.high_sum = sums[at] - 1;
        }
      }
    }
  }

  // Moves as much of the round's rest as is known to come next, and gives how many rows that was.
  std::int64_t move_some(std::int64_t moved, std::int64_t round, std::int64_t each,
                         std::size_t& arrived) {
    group_.together([&] { refill(); });
    const std::int64_t safe = count_safe();
    const std::int64_t safe_sum = group_.sum(safe);
    const std::int64_t moving = std::min(safe_sum, round - moved);
    std::vector<Bracket> cuts;
    for (int receiver = 1; receiver <= receivers_.count; ++receiver) {
      const std::int64_t target = std::clamp<std::int64_t>(receiver * each - moved, 0, moving);
      cuts.push_back({target, 0, safe, 0, safe_sum});
    }
    narrow(cuts);
    std::vector<int> counts(group_.size());
    for (int receiver = 0; receiver < receivers_.count; ++receiver) {
      const Bracket& cut = cuts[receiver];
      const std::int64_t end = cut.low_sum == cut.target ? cut.low : cut.high;
      counts[receivers_.writer(receiver, group_)] = static_cast<int>(end - sent_);
      sent_ = end;
    }
    arrived += group_.exchange(waiting_.data(), counts, sizeof(Row), slice_.data() + arrived);
    return moving;
  }

  WriterGroup& group_;
  sort::Sorter<Row>& source_;
  Receivers receivers_;
  SliceSizes sizes_;
  std::minstd_rand random_;
  std::vector<Row> waiting_, slice_;
  std::int64_t held_ = 0, sent_ = 0, read_ = 0;  // rows in waiting_; gone from it; ever put in it
  sort::Ordering<Row> ordering_;
  std::int64_t sorted_ = 0, first_row_ = 0;
};

}  // namespace rankscope::merge
