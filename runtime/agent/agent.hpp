#pragma once

#include <string>
#include <vector>

#include "runtime/agent/assignment.hpp"
#include "runtime/drain/session_folder.hpp"
#include "runtime/step/channel.hpp"

namespace rankscope::agent {

// For the files of PMIx and Open MPI, in the session folder or the spool's.
constexpr const char* kScratchFolder = "scratch";

// One node's part in a profiled step, from the plan to the merge. It ends by sending the keeper a
// Verdict, and exits: its threads and libraries are not taken down.
[[noreturn]] void run_agent(Assignment assignment, const drain::SessionFolder& session,
                            step::Channel tasks, const step::Channel& keeper,
                            const std::vector<std::string>& notices);

}  // namespace rankscope::agent
