// What the timeline draws: slices by track and level, within a budget.
//
// Over budget, neighbours shorter than the grain that start in the same grain of time are merged,
// and the grain doubles until they fit. Longer events stay exact.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/report/page/page.hpp"

namespace rankscope::report::page {

// One event, or a run of short ones.
struct Slice {
  std::int64_t start, end, busy, calls, bytes;
  std::int64_t lead;  // the named event's margin in a vote weighted by time
  std::int32_t name, peer;
  bool unfinished, merged;
};

class Slices {
 public:
  // Among many ranks, the notable ones and their neighbours get a budget of their own.
  Slices(Page& page, const Integers& notable_ranks);

  // A track's slices come in order of their starts.
  void add(std::int32_t track, bool is_range, const Slice& slice);
  void write();

 private:
  using Level = std::vector<Slice>;
  struct Share {
    std::size_t budget = 0, count = 0;
    std::int64_t grain = 0;  // a power of two, or 0 while nothing is merged
  };
  struct Track {
    std::array<std::vector<Level>, 2> groups;  // ranges, then calls
    std::size_t share = 0;
  };

  static void append(Share& share, Level& level, const Slice& next);
  void coarsen(std::size_t share);

  Page& page_;
  Rows<Track> tracks_;
  std::array<Share, 2> shares_;  // of most ranks, and of the notable
  std::int64_t too_deep_ = 0;
};

}  // namespace rankscope::report::page
