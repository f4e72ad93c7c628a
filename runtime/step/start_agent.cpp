#include "runtime/step/start_agent.hpp"

#include <sys/mman.h>

#include <array>

#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::step {
namespace {

// Nothing in it comes from the job. The site's variables are added once root is given up.
std::vector<std::string> launchers_environment() {
  // Open MPI, PMIx and UCX load settings and code from HOME, and PMIx crashes without one for a
  // user who has no passwd entry. The empty session keeps an enclosing run's recorder out.
  std::vector<std::string> environment{"PATH=/usr/bin:/bin", "HOME=/nonexistent",
                                       wire::kSessionVariable + std::string("=")};
  if (const auto conf = options::own_variable("SLURM_CONF")) {
    environment.push_back("SLURM_CONF=" + *conf);
  }
  return environment;
}

}  // namespace

std::string StartedAgent::why_silent() const {
  std::array<char, 512> text{};
  if (pread(errors.get(), text.data(), text.size() - 1, 0) <= 0) return "the agent did not answer";
  const std::string_view printed = text.data();
  return "the agent could not start: " + std::string(printed.substr(0, printed.find('\n')));
}

StartedAgent start_agent(ipc::Launch launch, const std::optional<JobUser>& user) {
  launch.start_ns = wire::clock_ns();
  launch.start_unix_ns = wire::clock_ns(CLOCK_REALTIME);
  auto [ours, theirs] = ipc::Channel::make_pair();
  auto [to_launcher, launchers_end] = ipc::Channel::make_pair();
  os::UniqueFd errors(memfd_create("rankscope-errors", MFD_CLOEXEC));
  if (!errors) os::throw_errno("memfd_create");
  os::Program launcher{.arguments = {os::private_file("rankscope-launch")},
                       .environment = launchers_environment(),
                       .descriptors = {{theirs.fd(), kAgentChannelFd},
                                       {launchers_end.fd(), kLauncherChannelFd},
                                       {errors.get(), STDERR_FILENO}}};
  if (user) {
    launcher.arguments.insert(launcher.arguments.end(),
                              {user->job_id, std::to_string(user->uid), std::to_string(user->gid)});
    for (const gid_t group : user->groups) launcher.arguments.push_back(std::to_string(group));
  }
  // slurmstepd never waits to send, so every task's end must fit, however busy the agent is.
  ours.make_room_for(3 * launch.local_task_count);
  if (!ours.send(launch) || !to_launcher.send(launch)) os::throw_errno("cannot address the agent");
  os::wait_for(os::spawn(launcher));  // It forks and exits at once.
  return {std::move(ours), std::move(to_launcher), std::move(errors)};
}

}  // namespace rankscope::step
