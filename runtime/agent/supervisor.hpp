#pragma once

#include "runtime/agent/agent_config.hpp"
#include "runtime/ipc/channel.hpp"

namespace rankscope::agent {

// Runs the agent as a child, and does what must be done however that ends: it bounds the agent's
// memory and silence, saves the spool if need be, clears the node, and tells the user.
void supervise(AgentConfig config, ipc::Channel tasks, os::UniqueFd batch_stderr);

}  // namespace rankscope::agent
