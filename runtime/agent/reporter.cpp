#include "runtime/agent/reporter.hpp"

#include <syslog.h>

#include <algorithm>

#include "runtime/os/console.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {

Reporter::Reporter(const AgentConfig& config, os::UniqueFd batch_stderr)
    : config_(config), batch_stderr_(std::move(batch_stderr)) {}

bool Reporter::speaks_to_srun() const { return config_.launch.mode == "step" && !config_.is_alone; }

bool Reporter::tell_a_listener(const ipc::Fields& message) {
  return std::ranges::any_of(listeners_,
                             [&](const ipc::Channel& listener) { return listener.send(message); });
}

void Reporter::beat(int percent) {
  if (!config_.is_first()) return;
  ++status_.beat;
  status_.percent = percent;
  if (speaks_to_srun()) config_.rendezvous().write_status(status_);
  if (percent >= 0) tell_a_listener(ipc::MergeProgress{percent});
}

void Reporter::tell_srun(const ipc::AgentResult& result, bool spool_stays) {
  const step::Rendezvous rendezvous = config_.rendezvous();
  const bool is_silent = !result.keep_part && result.lines.empty();
  status_ = {.beat = status_.beat + 1,
             .is_final = true,
             .parts_are_kept = result.keep_part,
             .lines = result.lines,
             .spool_stays = spool_stays,
             .says_what_to_do = result.says_what_to_do};
  if (!config_.is_first()) {
    if (!is_silent) rendezvous.post("exit-" + std::to_string(config_.launch.node_index), status_);
    return;
  }
  rendezvous.write_status(status_);
  if (result.keep_part || !(result.is_written || is_silent)) return;

  // srun clears the rendezvous once it has read it, unless it was killed with the job.
  const std::int64_t deadline_ns = wire::clock_ns() + config_.settings.peer_timeout_ns / 6;
  while (rendezvous.has("status") && wire::clock_ns() < deadline_ns) usleep(10'000);
  rendezvous.remove();
}

void Reporter::conclude(ipc::AgentResult result, bool part_is_saved, bool spool_stays) {
  if (speaks_to_srun()) {
    tell_srun(result, spool_stays);
  } else {
    if (part_is_saved && !result.lines.empty() && !result.says_what_to_do) {
      result.lines.push_back((config_.is_first() ? "" : "unless the first node manages it: ") +
                             config_.rendezvous().merge_advice());
    }
    if (!result.keep_part && config_.is_first()) config_.rendezvous().remove();
    tell_a_listener(result);
  }
  for (const std::string& line : result.lines) {
    if (batch_stderr_) os::print_message(line, batch_stderr_.get());
    if (result.keep_part) syslog(LOG_WARNING, "%s: %s", config_.step.key.c_str(), line.c_str());
  }
}

}  // namespace rankscope::agent
