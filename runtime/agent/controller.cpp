#include "runtime/agent/controller.hpp"

#include <fcntl.h>

#include <array>

#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kMinuteNs = 60 * kSecondNs;

std::string ask(std::vector<std::string> ids) {
  const std::filesystem::path program = os::private_file("rankscope-job-state");
  std::array<int, 2> ends{};
  if (ids[0].empty() || access(program.c_str(), X_OK) != 0 || pipe2(ends.data(), O_CLOEXEC) != 0) {
    return "";
  }
  const os::UniqueFd answer(ends[0]);
  os::UniqueFd theirs(ends[1]);
  ids.insert(ids.begin(), program);
  const pid_t child = os::spawn({ids, os::words_of(environ), {{theirs.get(), STDOUT_FILENO}}});
  theirs.reset();
  std::string text = os::read_all(answer.get());
  os::wait_for(child);
  return text;
}

}  // namespace

Controller::Controller(Loop& loop, const AgentConfig& config) : config_(config) {
  if (!config.is_first() || !os::to_integer(config.step.step_id)) return;
  // The controller forgets a step as soon as it has ended.
  loop.after(kMinuteNs * 3 / 4, [this] {
    step_limit_minutes_ = os::to_integer(ask({config_.step.job_id, config_.step.step_id}));
  });
}

std::optional<Outcome> Controller::outcome(const spool::Ending& as_seen_here) const {
  constexpr std::int64_t kLaunchDelayNs = 2'000'000'000;
  const std::int64_t age_ns = as_seen_here.at_ns - config_.launch.start_ns + kLaunchDelayNs;
  const bool met_own_limit = step_limit_minutes_ && as_seen_here.outcome != Outcome("ok") &&
                             age_ns >= *step_limit_minutes_ * kMinuteNs;
  return met_own_limit ? Outcome("timeout") : Outcome::parse(ask({config_.step.job_id}));
}

}  // namespace rankscope::agent
