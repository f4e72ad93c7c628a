#pragma once

#include "runtime/options/settings.hpp"
#include "runtime/spool/writer.hpp"

namespace rankscope::agent {

// How much a step may spool, given what else uses the disk. It changes as they do.
class SpoolBudget {
 public:
  explicit SpoolBudget(const options::Settings& settings) : settings_(settings) {}

  // Tells the writer. Gives true if metrics have used their share, and should come half as often.
  bool update(spool::Writer& writer, std::int64_t now_ns);

 private:
  [[nodiscard]] spool::Budget measure(std::int64_t own_bytes) const;

  const options::Settings& settings_;
  std::int64_t measured_ns_ = 0, measured_bytes_ = -1, count_at_ns_ = 0;
  int spools_ = 1;
  std::int64_t metric_bytes_when_thinned_ = 0;
};

}  // namespace rankscope::agent
