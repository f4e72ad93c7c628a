#include "runtime/sort/sorter.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace {

struct Row {
  std::int64_t key, arrival;
  std::int32_t group = 0;

  [[nodiscard]] std::uint64_t lead() const { return key; }
  bool operator<(const Row& other) const { return key < other.key; }
  bool operator==(const Row&) const = default;
};

}  // namespace

template <>
struct rankscope::spool::Layout<Row> {
  static constexpr auto kTime = &Row::key;
  static constexpr std::tuple kNoisy{&Row::arrival};
  static constexpr std::tuple kSteady{&Row::group};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row& row) { return row.group; }
};

namespace rankscope::sort {
namespace {

TEST(Sorter, IsStableWhateverTheNumberOfSpilledRuns) {
  for (const std::int64_t count : {0, 1, 1024, 1025, 4096, 20000}) {
    Sorter<Row> sorter({testing::TempDir()}, 0);
    std::vector<Row> added;
    for (std::int64_t arrival = 0; arrival < count; ++arrival) {
      sorter.add(added.emplace_back(Row{arrival * 7919 % 1009, arrival}));
    }
    while (!sorter.prepare()) {
    }
    std::vector<Row> sorted(count + 1);
    sorted.resize(sorter.read(sorted));
    std::stable_sort(added.begin(), added.end());
    EXPECT_EQ(sorted, added) << count;
  }
}

}  // namespace
}  // namespace rankscope::sort
