#include "runtime/agent/spool_budget.hpp"

#include <algorithm>

#include "runtime/os/format.hpp"
#include "runtime/os/space.hpp"
#include "runtime/step/node_folders.hpp"

namespace rankscope::agent {

spool::Budget SpoolBudget::measure(std::int64_t own_bytes) const {
  const os::Space space = os::space_of(settings_.spool_dir);
  // All spools together take a quarter of the disk at most, and none takes over half of what would
  // be spare without it. So a spool shrinks as the application fills the disk.
  const std::int64_t share = std::max<std::int64_t>(
      std::min(space.size_bytes / 4 / spools_, (space.spare_bytes + own_bytes) / 2), 0);
  const std::int64_t bytes = std::min(share, settings_.max_size_bytes.value_or(share));
  const std::string limit = bytes < share ? "max-size" : "its share of " + settings_.spool_dir;
  return {bytes, !settings_.last_ns, "reached " + limit + ", " + os::format_bytes(bytes)};
}

bool SpoolBudget::update(spool::Writer& writer, std::int64_t now_ns) {
  // The samplers bring many passes in which the spool has not grown.
  const bool has_grown = writer.bytes() != measured_bytes_;
  if (now_ns - measured_ns_ < (has_grown ? kSecondNs / 50 : kSecondNs / 5)) return false;
  measured_ns_ = now_ns;
  if (now_ns >= count_at_ns_) {
    count_at_ns_ = now_ns + 2 * kSecondNs;
    spools_ = std::max(step::count_spools(settings_), 1);
  }
  const spool::Budget budget = measure(writer.bytes());
  writer.set_budget(budget);
  measured_bytes_ = writer.bytes();

  // Each halving is allowed the same space, so their total grows with the logarithm of the run.
  const std::int64_t limit =
      std::max(budget.bytes / 16, metric_bytes_when_thinned_ + budget.bytes / 64);
  if (writer.metric_bytes() <= limit) return false;
  metric_bytes_when_thinned_ = writer.metric_bytes();
  return true;
}

}  // namespace rankscope::agent
