#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/ipc/channel.hpp"
#include "runtime/step/step_config.hpp"

namespace rankscope::step {

constexpr int kAgentChannelFd = 3;
constexpr int kAgentLockFd = 4;
constexpr int kLauncherChannelFd = 5;

// Whom root starts an agent for.
struct JobUser {
  std::string job_id;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

struct StartedAgent {
  ipc::Channel channel;
  ipc::Channel launcher;  // Root's waits here for ipc::JobIsConfined.
  os::UniqueFd errors;    // what the launcher, the loader or the agent printed before it was up

  [[nodiscard]] std::string why_silent() const;
};

// Starts this node's agent, detached. It then waits for its step configuration, and takes the
// channel's end to mean that the tasks have ended. Throws on failure.
StartedAgent start_agent(ipc::Launch launch, const std::optional<JobUser>& user);

}  // namespace rankscope::step
