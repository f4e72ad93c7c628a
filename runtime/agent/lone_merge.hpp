// After the parallel merge has failed: one writer, on the first node, over the saved parts. It
// needs no network, no PMIx and no agent.
#pragma once

#include <functional>
#include <optional>

#include "runtime/agent/agent_config.hpp"

namespace rankscope::agent {

using Beat = std::function<void(int percent)>;

// Waits until every node has saved its part, or nothing more happens. True if they all have.
bool wait_for_parts(const AgentConfig& config, const Beat& beat);

struct LoneMerge {
  std::optional<ipc::MergeWritten> written;
  std::string failure;
};

LoneMerge merge_alone(const AgentConfig& config, const std::filesystem::path& parts,
                      const Beat& beat);

}  // namespace rankscope::agent
