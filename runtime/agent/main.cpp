// rankscope-agent: one per node and step, started by rankscope-launch with its channel open.
#include <fcntl.h>
#include <sys/stat.h>
#include <syslog.h>

#include <csignal>
#include <cstdio>

#include "runtime/agent/agent.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/start_agent.hpp"

namespace rankscope::agent {
namespace {

int start() {
  for (const int fd : {step::kAgentChannelFd, step::kAgentLockFd}) fcntl(fd, F_SETFD, FD_CLOEXEC);
  ipc::Channel tasks{os::UniqueFd(step::kAgentChannelFd)};
  const auto launch = tasks.receive(-1).value_or(ipc::Received()).fields.as<ipc::Launch>();
  if (!launch) {
    os::print_message(
        "rankscope-agent is started by the plugin or by `rankscope run`, not by hand");
    return 2;
  }
  ipc::Received second = tasks.receive(-1).value_or(ipc::Received());
  const auto step_config = second.fields.as<ipc::StepConfig>();
  if (!step_config) return 0;

  AgentConfig config{*launch, *step_config};
  config.settings = step::site_settings(config.launch.site_arguments);
  for (const std::string& option : config.step.options) {
    const auto [name, value] = os::split_assignment(option);
    config.settings.set_user_option(name, value);
  }
  if (config.step.key.find('/') != std::string::npos)
    throw std::runtime_error("the run's key holds a slash");
  umask(config.step.umask);
  // Until here a failure is the task's to tell. Libraries would fill that file for ever.
  dup2(STDIN_FILENO, STDERR_FILENO);
  supervise(std::move(config), std::move(tasks), std::move(second.descriptor));
  return 0;
}

}  // namespace
}  // namespace rankscope::agent

int main() {
  openlog("rankscope", 0, LOG_USER);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return rankscope::agent::start();
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    syslog(LOG_ERR, "%s", error.what());
    return 1;
  }
}
