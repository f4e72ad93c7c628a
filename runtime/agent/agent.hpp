#pragma once

#include <string>
#include <vector>

#include "runtime/agent/agent_config.hpp"
#include "runtime/drain/session_folder.hpp"
#include "runtime/ipc/channel.hpp"

namespace rankscope::agent {

// For the files of PMIx and Open MPI, in the session folder or the spool's.
constexpr const char* kScratchFolder = "scratch";

constexpr const char* kMergeFailed = "the parallel merge failed: ";

// One node's part in a profiled step, from the plan to the merge. It ends by sending the supervisor
// its result, and exits: its threads and libraries are not taken down.
[[noreturn]] void run_agent(AgentConfig config, const drain::SessionFolder& session,
                            ipc::Channel tasks, const ipc::Channel& supervisor,
                            const std::vector<std::string>& notices);

// Runs the agent as a child, and does what must be done however that ends: it bounds the agent's
// memory and silence, saves the spool if need be, clears the node, and tells the user.
void supervise(AgentConfig config, ipc::Channel tasks, os::UniqueFd batch_stderr);

}  // namespace rankscope::agent
