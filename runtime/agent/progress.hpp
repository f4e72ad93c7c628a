#pragma once

#include <vector>

#include "runtime/spool/catalog.hpp"

namespace rankscope::agent {

// Tells from a node's totals whether any of its ranks has got anything done.
class ProgressMeter {
 public:
  // After the totals have been brought up to date. Gives is_progressing().
  bool measure(const spool::Catalog& catalog, std::int64_t now_ns);

  [[nodiscard]] bool is_progressing() const { return is_progressing_; }
  // A program that never calls anything has no pace to fall behind.
  [[nodiscard]] bool has_begun() const { return calls_ != 0; }

 private:
  std::vector<bool> counts_;  // by name
  std::uint64_t calls_ = 0, bytes_ = 0;
  std::int64_t measured_ns_ = 0;
  bool is_progressing_ = false;
};

}  // namespace rankscope::agent
