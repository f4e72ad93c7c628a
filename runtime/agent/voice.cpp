#include "runtime/agent/voice.hpp"

#include <syslog.h>

#include <algorithm>

#include "runtime/step/task_setup.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {

Voice::Voice(const Assignment& assignment, os::UniqueFd batch_stderr)
    : assignment_(assignment), batch_stderr_(std::move(batch_stderr)) {}

bool Voice::speaks_to_srun() const {
  return assignment_.launch.mode == "step" && !assignment_.is_alone;
}

bool Voice::tell_a_listener(const step::Fields& message) {
  return std::ranges::any_of(listeners_,
                             [&](const step::Channel& listener) { return listener.send(message); });
}

void Voice::beat(int percent) {
  if (!assignment_.is_first()) return;
  ++status_.beat;
  status_.percent = percent;
  if (speaks_to_srun()) assignment_.board().write_status(status_);
  if (percent >= 0) tell_a_listener(step::Fields("progress").add("percent", percent));
}

void Voice::tell_srun(const std::vector<std::string>& lines, bool part_is_kept) {
  const step::Board board = assignment_.board();
  if (!assignment_.is_first()) {
    if (!part_is_kept && lines.empty()) return;
    board.post("said-" + std::to_string(assignment_.launch.node_index),
               step::Fields().add_all("line", lines));
    return;
  }
  status_ = {status_.beat + 1, -1, true, part_is_kept, lines};
  board.write_status(status_);
  if (part_is_kept || (!lines.empty() && !lines[0].starts_with("wrote"))) return;

  // srun clears the board once it has read it, unless it was killed with the job.
  const std::int64_t deadline_ns = wire::clock_ns() + assignment_.settings.peer_timeout_ns / 6;
  while (board.has("status") && wire::clock_ns() < deadline_ns) usleep(10'000);
  board.remove();
}

void Voice::conclude(std::vector<std::string> lines, bool part_is_kept, bool part_is_saved) {
  if (speaks_to_srun()) {
    tell_srun(lines, part_is_kept);
  } else {
    if (part_is_saved && !lines.empty()) lines.push_back(assignment_.board().merge_advice());
    if (!part_is_kept && assignment_.is_first()) assignment_.board().remove();
    tell_a_listener(step::Fields("closing").add_all("line", lines));
  }
  for (const std::string& line : lines) {
    if (batch_stderr_) step::say(line, batch_stderr_.get());
    if (part_is_kept) syslog(LOG_WARNING, "%s: %s", assignment_.ticket.key.c_str(), line.c_str());
  }
}

}  // namespace rankscope::agent
