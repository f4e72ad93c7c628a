// rankscope-agent: one per node and step, started by rankscope-launch with its channel open.
#include <fcntl.h>
#include <sys/stat.h>
#include <syslog.h>

#include <csignal>

#include "runtime/agent/keeper.hpp"
#include "runtime/step/start_agent.hpp"
#include "runtime/step/task_setup.hpp"

namespace rankscope::agent {
namespace {

int start() {
  for (const int fd : {step::kAgentChannelFd, step::kAgentLockFd}) fcntl(fd, F_SETFD, FD_CLOEXEC);
  step::Channel tasks{os::UniqueFd(step::kAgentChannelFd)};
  const auto launch = tasks.receive(-1);
  if (!launch || launch->fields.kind() != step::Launch::kKind) {
    step::say("rankscope-agent is started by the plugin or by `rankscope run`, not by hand");
    return 2;
  }
  auto ticket = tasks.receive(-1);
  if (!ticket || ticket->fields.kind() != step::Ticket::kKind) return 0;

  Assignment assignment{step::from_fields<step::Launch>(launch->fields),
                        step::from_fields<step::Ticket>(ticket->fields)};
  assignment.settings = step::site_settings(assignment.launch.site_arguments);
  for (const std::string& option : assignment.ticket.options) {
    const auto [name, value] = step::split_assignment(option);
    assignment.settings.set_user_option(name, value);
  }
  if (assignment.ticket.key.find('/') != std::string::npos) throw std::runtime_error("bad ticket");
  umask(assignment.ticket.umask);
  keep(std::move(assignment), std::move(tasks), std::move(ticket->descriptor));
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
    syslog(LOG_ERR, "%s", error.what());
    return 1;
  }
}
