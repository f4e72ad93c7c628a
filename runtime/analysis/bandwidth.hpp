// How fast NCCL moves data once all ranks have arrived, in the terms of nccl-tests.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

class Bandwidths {
 public:
  struct Transfer {
    std::int32_t comm = kNone, name = kNone;
    std::int64_t bytes = kNone;  // as NCCL gives them
    std::int64_t time_ns = 0;
    std::int32_t source = kNone, dest = kNone;  // of a send and its receive
    bool may_include_waits = false;             // not every member was recorded
  };

  explicit Bandwidths(const Profile& profile) : profile_(profile) {}

  void add(const Transfer& transfer);
  [[nodiscard]] std::vector<GpuUse::Bandwidth> rows() const;

 private:
  struct Sums {
    std::int64_t count = 0, time_ns = 0;
    double bytes = 0;
  };

  const Profile& profile_;
  // By communicator, name, power of two of the size, source, destination, and whether it is a
  // bound.
  std::map<std::tuple<int, int, int, int, int, bool>, Sums> sums_;
};

}  // namespace rankscope::analysis
