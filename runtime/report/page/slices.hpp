// What the timeline draws: slices by track and level, within a budget.
//
// Over budget, neighbours shorter than the grain that start in the same grain of time are merged,
// and the grain doubles until they fit. Longer events stay exact. A merged run lists what it holds,
// so that a search still finds each name, and a period's totals stay right.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/report/page/kinds.hpp"

namespace rankscope::report::page {

// One event, or a run of short ones.
struct Slice {
  struct Part {
    std::int32_t kind;
    std::int64_t calls, busy;
  };

  std::int64_t start, end, calls, bytes;
  std::int32_t kind, peer;
  bool unfinished;
  std::vector<Part> parts;  // of a run
};

class Slices {
 public:
  // Among many ranks, the notable ones and their neighbours get a budget of their own.
  Slices(Page& page, const Kinds& kinds);

  // A track's slices come in order of their starts.
  void add(std::int32_t track, bool is_range, Slice slice);
  [[nodiscard]] bool is_exact(std::int32_t track) const {
    return shares_[tracks_[track].share].grain == 0;
  }
  void write();

 private:
  using Level = std::vector<Slice>;
  struct Share {
    std::size_t budget = 0, count = 0;  // in events, runs and their further parts
    std::int64_t grain = 0;             // a power of two, or 0 while nothing is merged
  };
  struct Track {
    std::array<std::vector<Level>, 2> groups;  // ranges, then calls
    std::size_t share = 0;
  };

  void append(Share& share, Level& level, Slice next) const;
  void add_part(Slice& run, Slice::Part part) const;
  [[nodiscard]] Slice::Part part_of(const Slice& event) const;
  void coarsen(std::size_t share);

  Page& page_;
  const Kinds& kinds_;
  std::size_t most_parts_;
  Rows<Track> tracks_;
  std::array<Share, 2> shares_;  // of most ranks, and of the notable
  std::int64_t too_deep_ = 0;
};

}  // namespace rankscope::report::page
