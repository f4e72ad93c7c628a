#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <map>
#include <random>

#include "hdf5io/h5/h5.hpp"
#include "rankscope/reader.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope {
namespace {

using Numbers = std::vector<std::int64_t>;

TEST(Format, RoundsToThreeFiguresAcrossUnits) {
  EXPECT_EQ(os::format_duration(999), "999 ns");
  EXPECT_EQ(os::format_duration(999'600), "1.00 ms");
  EXPECT_EQ(os::format_duration(-12'340'000), "-12.3 ms");
  EXPECT_EQ(os::format_bytes(3 << 19), "1.50 MiB");
  EXPECT_EQ(os::format_count(-123'456), "-123,456");
}

TEST(Format, CutsLongListsOfRanks) {
  std::vector<std::int32_t> ranks{0, 1, 2};
  for (std::int32_t rank = 4; rank < 40; rank += 2) ranks.push_back(rank);
  EXPECT_EQ(os::format_ranks(ranks), "ranks 0-2,4,6,8,10,12,14,16 and 11 more");
}

TEST(Format, ShortensBetweenCharacters) {
  EXPECT_EQ(os::shortened("abcdefghijkl", 9), "abcd...kl");
  EXPECT_EQ(os::shortened("計算計算計算", 9), "計算...算");
  EXPECT_EQ(os::printable("a\x1b[m\xff"), "a\\x1b[m\uFFFD");
}

TEST(Format, DropsParameterListsAndNothingElse) {
  EXPECT_EQ(os::without_parameters("void a::b<int>(void (*)(int), int) const"), "a::b<int>");
  EXPECT_EQ(os::without_parameters("a::operator()(int)"), "a::operator()");
  EXPECT_EQ(os::without_parameters("solve (coarse)"), "solve (coarse)");
}

// A timeline of short events, with a few long ones and some of no length.
class TimelineFile : public testing::TestWithParam<std::vector<std::string>> {
 protected:
  static constexpr std::int64_t kRows = 5000, kBlockRows = 100, kRanks = 4;

  void SetUp() override {
    const h5::Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT),
                          "create");
    h5::write_attribute(file, "format", schema::kFormat);
    h5::write_attribute(file, "format_version", schema::kFormatVersion);
    std::map<std::string, Numbers> index;
    for (std::int64_t row = 0; row < kRows; ++row) {
      starts.push_back(row / 2 * 10);
      lengths.push_back(row == 0 ? kRows * 10 : row % 999 == 0 ? 3000 : row % 3 * 7);
      ranks.push_back(row % kRanks);
      if (row % kBlockRows == 0) {
        index["row"].push_back(row);
        index["start_ns"].push_back(starts[row]);
        index["max_end_ns"].push_back(lengths[0]);
        index["block_end_ns"].push_back(0);
      }
      std::int64_t& block_end = index["block_end_ns"].back();
      block_end = std::max(block_end, starts[row] + lengths[row]);
    }
    write(file, "ranks", "task", Numbers(kRanks));
    write(file, "windows", "start_ns", {});
    write(file, "timeline", "start_ns", starts);
    write(file, "timeline", "duration_ns", lengths);
    write(file, "timeline", "rank", ranks);
    for (const std::string& column : GetParam())
      write(file, "timeline_index", column, index[column]);
  }
  void TearDown() override { unlink(path.c_str()); }

  static void write(hid_t file, std::string_view table, std::string_view column,
                    const Numbers& values) {
    const h5::Handle dataset =
        h5::create_column(h5::require_group(file, table),
                          schema::column(schema::table(table), column), values.size(), kBlockRows);
    h5::write_rows(dataset, schema::Type::kInt64, 0, values.size(), values.data());
  }

  std::string path = testing::TempDir() + "rankscope-reader-" + std::to_string(getpid()) + ".h5";
  Numbers starts, lengths, ranks;
};

TEST_P(TimelineFile, AWindowHoldsExactlyTheEventsThatOverlapIt) {
  const Reader reader(path);
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const std::int64_t from_ns = static_cast<std::int64_t>(random() % 26'000) - 500;
    const std::int64_t to_ns = from_ns + static_cast<std::int64_t>(random() % 600);
    Numbers expected;
    for (std::int64_t row = 0; row < kRows; ++row) {
      const bool overlaps =
          starts[row] < to_ns && (starts[row] >= from_ns || starts[row] + lengths[row] > from_ns);
      if (overlaps && ranks[row] != 1) expected.push_back(starts[row]);
    }
    Cursor cursor = reader.scan("timeline", {{"start_ns"}, from_ns, to_ns, {3, 0, 2}, 64});
    Numbers found;
    while (const Table* batch = cursor.next()) {
      for (const std::int64_t start_ns : batch->int64("start_ns")) found.push_back(start_ns);
    }
    EXPECT_EQ(found, expected) << from_ns << " to " << to_ns;
    const bool can_skip_blocks = reader.has_column("timeline_index", "block_end_ns");
    EXPECT_LE(cursor.rows_read(), can_skip_blocks ? 5 * kBlockRows : kRows);
  }
}

TEST_P(TimelineFile, WhatIsAbsentHasItsDefaultAndWhatIsUnknownIsAnError) {
  const Reader reader(path);
  const Table timeline = reader.read("timeline");
  EXPECT_EQ(timeline.int32("calls")[7], 1);
  EXPECT_EQ(timeline.int32("phase")[7], -1);
  EXPECT_TRUE(std::isnan(timeline.float64("payload")[7]));
  EXPECT_EQ(reader.scan("messages").next(), nullptr);
  EXPECT_THROW((void)timeline.int64("calls"), std::invalid_argument);
  EXPECT_THROW((void)reader.read("timeline", {"begin_ns"}), std::invalid_argument);
  EXPECT_THROW((void)reader.scan("ranks", {.from_ns = 0}), std::invalid_argument);
}

INSTANTIATE_TEST_SUITE_P(Indexes, TimelineFile,
                         testing::Values(std::vector<std::string>{},
                                         std::vector<std::string>{"row", "start_ns", "max_end_ns"},
                                         std::vector<std::string>{"row", "start_ns", "max_end_ns",
                                                                  "block_end_ns"}));

}  // namespace
}  // namespace rankscope
