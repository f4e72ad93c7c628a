#pragma once

#include "runtime/spool/event.hpp"

namespace rankscope::spool {

// Takes the rows that are kept. A track's events come roughly in the order in which they ended.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void append(const Event& event) = 0;
  virtual void append(const Metric& metric) = 0;
  virtual void append(const Sample& sample) = 0;
};

}  // namespace rankscope::spool
