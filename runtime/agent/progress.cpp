#include "runtime/agent/progress.hpp"

#include "hdf5io/vocabulary/mpi_calls.hpp"

namespace rankscope::agent {
namespace {

// Polls go on in a hang, and so do a watchdog's CUDA calls.
bool shows_progress(const NameRow& name) {
  const Activity activity = describe_category(name.category).activity;
  return activity != Activity::kOther && activity != Activity::kCuda &&
         classify_mpi(name.text).role != "poll";
}

}  // namespace

bool ProgressMeter::measure(const spool::Catalog& catalog, std::int64_t now_ns) {
  constexpr double kLeastBytesPerNs = 4096e-9;  // more than a log's lines
  while (counts_.size() < catalog.names.size())
    counts_.push_back(shows_progress(catalog.names[counts_.size()]));
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  for (const SummaryRow& sums : catalog.totals) calls += counts_[sums.name] ? sums.calls : 0;
  for (const RegionRow& region : catalog.regions) calls += region.calls;
  for (const IoRow& file : catalog.io) bytes += file.bytes;
  const auto moved = static_cast<double>(bytes - std::exchange(bytes_, bytes));
  const auto passed_ns = static_cast<double>(now_ns - std::exchange(measured_ns_, now_ns));
  return is_progressing_ =
             calls != std::exchange(calls_, calls) || moved > kLeastBytesPerNs * passed_ns;
}

}  // namespace rankscope::agent
