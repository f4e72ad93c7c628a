#include "runtime/agent/reporter.hpp"

#include <syslog.h>

#include <algorithm>

#include "runtime/os/console.hpp"
#include "runtime/step/task_setup.hpp"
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
  if (percent >= 0) tell_a_listener(ipc::Fields("progress").add("percent", percent));
}

void Reporter::tell_srun(const std::vector<std::string>& lines, bool part_is_kept) {
  const step::Rendezvous rendezvous = config_.rendezvous();
  if (!config_.is_first()) {
    if (!part_is_kept && lines.empty()) return;
    rendezvous.post("said-" + std::to_string(config_.launch.node_index),
                    ipc::Fields().add_all("line", lines));
    return;
  }
  status_ = {status_.beat + 1, -1, true, part_is_kept, lines};
  rendezvous.write_status(status_);
  if (part_is_kept || (!lines.empty() && !lines[0].starts_with("wrote"))) return;

  // srun clears the rendezvous once it has read it, unless it was killed with the job.
  const std::int64_t deadline_ns = wire::clock_ns() + config_.settings.peer_timeout_ns / 6;
  while (rendezvous.has("status") && wire::clock_ns() < deadline_ns) usleep(10'000);
  rendezvous.remove();
}

void Reporter::conclude(std::vector<std::string> lines, bool part_is_kept, bool part_is_saved) {
  if (speaks_to_srun()) {
    tell_srun(lines, part_is_kept);
  } else {
    if (part_is_saved && !lines.empty()) lines.push_back(config_.rendezvous().merge_advice());
    if (!part_is_kept && config_.is_first()) config_.rendezvous().remove();
    tell_a_listener(ipc::Fields("closing").add_all("line", lines));
  }
  for (const std::string& line : lines) {
    if (batch_stderr_) os::print_message(line, batch_stderr_.get());
    if (part_is_kept) syslog(LOG_WARNING, "%s: %s", config_.step.key.c_str(), line.c_str());
  }
}

}  // namespace rankscope::agent
