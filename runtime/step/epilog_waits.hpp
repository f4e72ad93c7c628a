#pragma once

#include <algorithm>
#include <cstdint>

#include "rankscope/constants.hpp"
#include "runtime/options/settings.hpp"

namespace rankscope::step {

struct EpilogWaits {
  std::int64_t merge_ns, save_ns;
  std::int64_t brief_ns;  // for each of the five things that should take no time
};

// Together they stay within 90% of Slurm's timeout for the epilog, which is 0 for none.
inline EpilogWaits epilog_waits(const options::Settings& settings, std::int64_t timeout_ns) {
  const EpilogWaits waits{settings.merge_timeout_ns + settings.peer_timeout_ns,
                          settings.peer_timeout_ns, 5 * kSecondNs};
  if (timeout_ns <= 0) return waits;
  const std::int64_t save_ns = std::min(waits.save_ns, timeout_ns / 4);
  return {std::min(waits.merge_ns, timeout_ns * 3 / 4 - save_ns), save_ns,
          std::min(waits.brief_ns, timeout_ns / 40)};
}

}  // namespace rankscope::step
