// `rankscope run`: what slurmstepd and srun do with the plugin, for one task.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "runtime/cli/command.hpp"
#include "runtime/cli/launcher.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/board.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/start_agent.hpp"
#include "runtime/step/task_setup.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::cli {
namespace {

const step::TaskEnvironment kOwnEnvironment{
    options::own_variable, [](const std::string& name, const std::optional<std::string>& value) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }};

std::string flag_of(const options::Option& option) { return std::string("--") + option.name; }

// The site's keys go to the agent as the plugin would pass them.
options::Settings read_settings(const Arguments& arguments,
                                std::vector<std::string>& site_arguments) {
  options::Settings settings;
  settings.read_variables(options::own_variable, true);
  for (const options::Option& option : options::option_table()) {
    std::vector<std::string> values = arguments.all(flag_of(option));
    if (std::string_view(option.name) == "tag" && !values.empty())
      values = {os::joined(values, ",")};
    for (const std::string& value : values) settings.set(option.name, value, flag_of(option));
    if (option.scope != options::Scope::kSite) continue;
    if (const auto variable = options::own_variable(option.variable());
        variable && !variable->empty()) {
      values.insert(values.begin(), *variable);
    }
    for (const std::string& value : values) site_arguments.push_back(option.name + ("=" + value));
  }
  return settings;
}

step::Channel reach_agent(const Launched& launched, const options::Settings& settings,
                          const step::Ticket& ticket) {
  if (launched.local_task == 0) {
    step::Channel agent = step::start_agent(launched.launch, std::nullopt);
    agent.send(step::to_fields(ticket));
    return agent;
  }
  const std::int64_t deadline_ns = wire::clock_ns() + settings.peer_timeout_ns / 2;
  while (true) {
    step::Channel agent = step::Channel::connect(step::session_folder(settings, ticket.key));
    if (agent.is_open() || wire::clock_ns() > deadline_ns) return agent;
    usleep(2000);
  }
}

[[noreturn]] void become_command(const std::vector<std::string>& command,
                                 const step::Channel& agent, int task) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!step::join_step(agent, task, kOwnEnvironment)) {
    step::say("this task runs unprofiled: the agent did not answer");
  }
  execvp(command[0].c_str(), os::c_strings(command).data());
  const int cause = errno;
  step::say("cannot run " + command[0] + ": " + std::strerror(cause));
  _exit(cause == ENOENT ? 127 : 126);
}

struct End {
  int wait_status = 0;
  bool was_told_to_stop = false;
};

// Passes signals on until the child ends.
End supervise(pid_t child, const sigset_t& signals, bool is_launched) {
  End end;
  while (true) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals, &signal) < 0) continue;
    // A terminal or a launcher signals the whole group, so the child has it already.
    const bool reached_child =
        signal.si_code == SI_KERNEL || (is_launched && signal.si_pid == getppid());
    if (signal.si_signo == SIGTERM || signal.si_signo == SIGINT) end.was_told_to_stop = true;
    if (signal.si_signo == SIGCHLD) {
      if (waitpid(child, &end.wait_status, WNOHANG) == child) return end;
    } else if (!reached_child) {
      kill(child, signal.si_signo);
    }
  }
}

void relay_outcome(step::Channel& agent, const step::Ticket& ticket,
                   const std::filesystem::path& spool, bool is_first_task) {
  std::optional<step::ProgressLine> progress(std::in_place);
  bool has_closed = false;
  while (const auto message = agent.receive(-1)) {
    const std::string kind = message->fields.kind();
    if (kind == "release") {
      return step::say("a rank ended before the others; " + ticket.shown_output +
                       " will be written once they have all ended");
    }
    if (kind == "progress" && progress)
      progress->show(static_cast<int>(message->fields.number("percent")));
    if (kind != "closing") continue;
    progress.reset();
    has_closed = true;
    for (const std::string& line : message->fields.all("line")) step::say(line);
  }
  if (!has_closed && is_first_task) {
    step::say(
        "no profile was written: the agent was lost. What it had recorded stays for a week; run: "
        "rankscope merge " +
        spool.string());
  }
}

int end_as(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);  // The command's own core must not be overwritten.
  std::signal(WTERMSIG(wait_status), SIG_DFL);
  raise(WTERMSIG(wait_status));
  return 128 + WTERMSIG(wait_status);
}

int run(const Arguments& arguments) {
  const std::vector<std::string> command = arguments.all("COMMAND");
  step::leave_enclosing_step(kOwnEnvironment);
  Launched launched = read_launcher();
  const options::Settings settings = read_settings(arguments, launched.launch.site_arguments);
  step::Ticket ticket = step::make_ticket(
      settings,
      {launched.job_id, launched.step_id, launched.key, command, step::words_of(environ)});
  ticket.binder = launched.binder;
  step::check_writable(ticket.output);
  if (std::filesystem::path(command[0]).filename() == "srun") {
    throw std::runtime_error("put srun first: srun [OPTIONS] rankscope run -- PROGRAM");
  }

  const auto inherited_child_action = std::signal(SIGCHLD, SIG_DFL);
  step::Channel agent = reach_agent(launched, settings, ticket);
  sigset_t signals;
  sigset_t inherited;
  sigemptyset(&signals);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU}) {
    sigaddset(&signals, signal);
  }
  sigprocmask(SIG_BLOCK, &signals, &inherited);
  const pid_t child = fork();
  if (child < 0) os::throw_errno("fork");
  if (child == 0) {
    std::signal(SIGCHLD, inherited_child_action);
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    become_command(command, agent, launched.task);
  }
  const auto [status, was_told_to_stop] = supervise(child, signals, launched.launch.task_count > 1);
  step::report_task_exit(agent, launched.task, status, was_told_to_stop);

  // What came with the command's end is spent. Another signal ends the wait, but not the merge.
  for (const timespec now{}; sigtimedwait(&signals, nullptr, &now) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &inherited, nullptr);
  relay_outcome(agent, ticket, step::spool_folder(settings, ticket.key), launched.task == 0);
  return end_as(status);
}

Command describe() {
  Command command{
      .name = "run",
      .summary = "Profile a command without the Slurm plugin: around a launcher, or inside one",
      .run = run};
  for (const options::Option& option : options::option_table()) {
    if (option.scope == options::Scope::kPlugin) continue;
    const std::string_view name = option.name;
    command.parameters.push_back(
        {.name = flag_of(option),
         .help = option.help_with_default(),
         .arity = name == "tag" || name == "env" ? Arity::kMany : Arity::kOne,
         .value_name = option.value_name,
         .short_name = name == "output" ? "-o" : ""});
  }
  command.parameters.push_back({.name = "COMMAND",
                                .help = "The program and its arguments, after --",
                                .arity = Arity::kMany,
                                .required = true});
  return command;
}

const Registration kRegistration(describe());

}  // namespace
}  // namespace rankscope::cli
