#include "runtime/step/start_agent.hpp"

#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::step {
namespace {

// All that an agent and its writers get: nothing in it comes from the job.
std::vector<std::string> agent_environment(const options::Settings& settings) {
  // Without HOME, PMIx crashes for a user who has no passwd entry, as is usual in containers.
  // The empty session keeps the recorder of an enclosing run from following.
  std::vector<std::string> environment{"PATH=/usr/bin:/bin", "HOME=/nonexistent",
                                       wire::kSessionVariable + std::string("=")};
  if (const auto conf = options::own_variable("SLURM_CONF")) {
    environment.push_back("SLURM_CONF=" + *conf);
  }
  for (const std::string& assignment : settings.agent_variables) {
    const std::string prefix = os::split_assignment(assignment).first + "=";
    std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
    environment.push_back(assignment);
  }
  return environment;
}

}  // namespace

ipc::Channel start_agent(ipc::Launch launch, const std::optional<JobUser>& user) {
  launch.start_ns = wire::clock_ns();
  launch.start_unix_ns = wire::clock_ns(CLOCK_REALTIME);
  auto [ours, theirs] = ipc::Channel::make_pair();
  os::Program launcher{.arguments = {os::private_file("rankscope-launch")},
                       .environment = agent_environment(site_settings(launch.site_arguments)),
                       .descriptors = {{theirs.fd(), kAgentChannelFd}}};
  if (user) {
    launcher.arguments.insert(launcher.arguments.end(),
                              {user->job_id, std::to_string(user->uid), std::to_string(user->gid)});
    for (const gid_t group : user->groups) launcher.arguments.push_back(std::to_string(group));
  }
  if (!ours.send(launch)) os::throw_errno("cannot address the agent");
  os::wait_for(os::spawn(launcher));  // It forks and exits at once.
  return std::move(ours);
}

}  // namespace rankscope::step
