#include "runtime/agent/controller.hpp"

#include "runtime/os/text.hpp"
#include "runtime/step/ask_slurm.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kMinuteNs = 60 * kSecondNs;

}  // namespace

Controller::Controller(Loop& loop, const AgentConfig& config) : config_(config) {
  if (!config.is_first() || !os::to_integer(config.step.step_id)) return;
  // The controller forgets a step as soon as it has ended.
  loop.after(kMinuteNs * 3 / 4, [this] {
    step_limit_minutes_ =
        os::to_integer(step::ask_slurm({"limit", config_.step.job_id, config_.step.step_id}));
  });
}

std::optional<Outcome> Controller::outcome(const spool::Ending& as_seen_here) const {
  constexpr std::int64_t kLaunchDelayNs = 2'000'000'000;
  const std::int64_t age_ns = as_seen_here.at_ns - config_.launch.start_ns + kLaunchDelayNs;
  const bool met_own_limit = step_limit_minutes_ && as_seen_here.outcome != Outcome("ok") &&
                             age_ns >= *step_limit_minutes_ * kMinuteNs;
  if (met_own_limit) return Outcome("timeout");
  if (config_.step.job_id.empty()) return std::nullopt;
  return Outcome::parse(step::ask_slurm({"outcome", config_.step.job_id}));
}

}  // namespace rankscope::agent
