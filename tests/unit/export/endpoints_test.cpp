#include "runtime/export/endpoints.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace rankscope::exporting {
namespace {

TEST(EndpointSorter, SortsWhateverTheNumberOfSpilledRuns) {
  for (const std::int64_t count : {0, 1, 3000, 3001, 6000, 20000}) {
    EndpointSorter sorter(3000);
    std::vector<std::int64_t> added, sorted;
    for (std::int64_t message = 0; message < count; ++message) {
      added.push_back(message * 7919 % 10007);
      sorter.add({.time_ns = added.back(), .message = message});
    }
    for (sorter.finish(); sorter.front() != nullptr; sorter.pop()) {
      EXPECT_EQ(sorter.front()->time_ns, added[sorter.front()->message]);
      sorted.push_back(sorter.front()->time_ns);
    }
    std::sort(added.begin(), added.end());
    EXPECT_EQ(sorted, added);
  }
}

}  // namespace
}  // namespace rankscope::exporting
