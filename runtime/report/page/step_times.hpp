// How long each rank's steps take over the run. A step is a training step, or else the repeated
// phase that holds the most time. Where steps are many, each period keeps its longest.
#pragma once

#include "runtime/report/page/page.hpp"

namespace rankscope::report::page {

class StepTimes {
 public:
  StepTimes(Page& page, std::int64_t wall_ns);

  // Events come in order of their starts. `path` is that of the phase which the event opens.
  void add(const EventRow& event, std::int32_t path);
  void write();

 private:
  struct Step {
    std::int32_t rank = kNone;
    std::int64_t start = 0, length = 0, work = 0;  // work is the time outside communication
  };
  struct RankSteps {
    std::vector<Step> kept;
    Step open;
    std::int32_t track = kNone;
    std::int64_t covered_until = 0;  // by calls, which may nest
  };

  void close(RankSteps& rank);

  Page& page_;
  std::int32_t path_ = 0;
  std::int64_t period_ns_ = 1;
  bool has_dropped_ = false;
  Rows<RankSteps> ranks_;
};

}  // namespace rankscope::report::page
