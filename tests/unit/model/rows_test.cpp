#include <gtest/gtest.h>

#include "hdf5io/write/batch.hpp"

namespace rankscope::test {

struct Right {
  std::int64_t start_ns, end_ns;
  std::int32_t rank, excerpt;
  RANKSCOPE_ROW("windows", start_ns, end_ns, rank, excerpt)
};
struct WrongName {
  std::int64_t begin_ns, end_ns;
  std::int32_t rank, excerpt;
  RANKSCOPE_ROW("windows", begin_ns, end_ns, rank, excerpt)
};
struct WrongType {
  std::int64_t start_ns, end_ns, rank;
  std::int32_t excerpt;
  RANKSCOPE_ROW("windows", start_ns, end_ns, rank, excerpt)
};
// Braces would fill this one in another order than the list says.
struct WrongOrder {
  std::int64_t end_ns, start_ns;
  std::int32_t rank, excerpt;
  RANKSCOPE_ROW("windows", start_ns, end_ns, rank, excerpt)
};
struct TooFew {
  std::int64_t start_ns, end_ns;
  RANKSCOPE_ROW("windows", start_ns, end_ns)
};

// Reading or writing a row asserts this at compile time.
TEST(Rows, MatchOnlyWithTheirTablesNamesTypesAndOrder) {
  EXPECT_TRUE(schema::matches_table<Right>());
  EXPECT_FALSE(schema::matches_table<WrongName>());
  EXPECT_FALSE(schema::matches_table<WrongType>());
  EXPECT_FALSE(schema::matches_table<WrongOrder>());
  EXPECT_FALSE(schema::matches_table<TooFew>());
}

TEST(Rows, ASmallTableTakesFloatsAndFillsEveryColumn) {
  write::BatchSet tables;
  EXPECT_EQ(tables.add(MetricRow{.value = 0.5}), 0);
  EXPECT_EQ(tables.add(MetricRow{.time_ns = 7}), 1);
  const write::Batch& batch = tables.by_table().at("metrics");
  for (const write::Batch::Column& column : batch.columns()) {
    EXPECT_EQ(std::visit([](const auto& values) { return values.size(); }, column.values), 2U);
  }
  EXPECT_EQ(std::get<std::vector<double>>(batch.columns().back().values), (std::vector{0.5, 0.0}));
}

}  // namespace rankscope::test
