// Turns measurements into a few sentences on what cost the run the most.
#pragma once

#include <vector>

#include "runtime/analysis/host_time.hpp"
#include "runtime/analysis/ranking.hpp"
#include "runtime/analysis/samples.hpp"
#include "runtime/analysis/waits.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {

struct Measurements {
  const Profile& profile;
  const HostTime& host;
  const Waits& waits;
  const Samples& samples;
  const Report& report;  // complete but for its findings
};

// Largest loss first.
std::vector<Finding> find_losses(const Measurements& measured);

// The rest is shared by the files that find each kind of loss.

// The shares of a run from which a loss is raised. share/docs/reports.md lists them.
constexpr double kWithOneCause = 0.05, kDiffuse = 0.10, kInherent = 0.20;
constexpr std::size_t kMaxPerKind = 3;

// The time there was to lose: so many ranks or GPUs, for so long.
struct Budget {
  double count;
  std::int64_t time_ns;

  [[nodiscard]] double share(std::int64_t cost_ns) const { return ratio(cost_ns, count * time_ns); }
};

struct Findings {
  std::int64_t recorded_ns;
  std::vector<Finding> list;

  [[nodiscard]] bool matters(std::int64_t cost_ns, Budget budget, double least_share) const;
  Finding& add(std::string kind, std::int64_t cost_ns, Budget budget);
};

std::int64_t waited_on_gpus_ns(const Measurements& measured);
void find_gpu_losses(const Measurements& measured, Findings& findings);

// A name, short enough for a sentence.
inline std::string brief(const std::string& name) { return os::shortened(name, 60); }

// Fills the report's `ending`, and adds the findings that explain it. A run that ended well can
// still have NCCL calls that do not match.
void explain_ending(const Profile& profile, const HostTime& host, Report& report);

}  // namespace rankscope::analysis
