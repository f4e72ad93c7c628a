// What the whole run's totals say of each rank, before its timeline is read.
#pragma once

#include <cstdint>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

struct Role {
  // It does next to nothing but take messages from ranks that talk only to it, as a farm's master.
  bool serves = false;
  // How long it neither had a CPU nor wanted one.
  std::int64_t asleep_ns = 0;
  // Of the time that it wanted a CPU, how much it had one.
  double running_share = 1;
};

Rows<Role> find_roles(const Profile& profile, const std::vector<RankSummary>& ranks);

}  // namespace rankscope::analysis
