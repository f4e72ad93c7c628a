#pragma once

#include <optional>

#include "runtime/agent/agent_config.hpp"
#include "runtime/agent/loop.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::agent {

// Asks Slurm's controller, which alone can tell a time limit from a cancel: once at the step's end,
// and once more in a step that lasts long enough to meet a limit of its own.
class Controller {
 public:
  Controller(Loop& loop, const AgentConfig& config);

  // Nothing if the controller ended nothing, or cannot be asked.
  [[nodiscard]] std::optional<Outcome> outcome(const spool::Ending& as_seen_here) const;

 private:
  const AgentConfig& config_;
  std::optional<std::int64_t> step_limit_minutes_;
};

}  // namespace rankscope::agent
