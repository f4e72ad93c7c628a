// `rankscope run`: what slurmstepd and srun do with the plugin, for one task.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "runtime/cli/command.hpp"
#include "runtime/cli/launcher.hpp"
#include "runtime/cli/signal_relay.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/rendezvous.hpp"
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

ipc::Channel reach_agent(const Launched& launched, const options::Settings& settings,
                         const step::StepConfig& step_config) {
  if (launched.local_task == 0) {
    ipc::Channel agent = step::start_agent(launched.launch, std::nullopt);
    agent.send(ipc::to_fields(step_config));
    return agent;
  }
  const std::int64_t deadline_ns = wire::clock_ns() + settings.peer_timeout_ns / 2;
  while (true) {
    ipc::Channel agent = ipc::Channel::connect(step::session_folder(settings, step_config.key));
    if (agent.is_open() || wire::clock_ns() > deadline_ns) return agent;
    usleep(2000);
  }
}

[[noreturn]] void become_command(const std::vector<std::string>& command, const ipc::Channel& agent,
                                 int task) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!step::join_step(agent, task, kOwnEnvironment)) {
    os::print_message("this task runs unprofiled: the agent did not answer");
  }
  execvp(command[0].c_str(), os::c_strings(command).data());
  const int cause = errno;
  os::print_message("cannot run " + command[0] + ": " + std::strerror(cause));
  _exit(cause == ENOENT ? 127 : 126);
}

// Gives its wait status.
int run_to_its_end(const std::vector<std::string>& command, const ipc::Channel& agent, int task) {
  const SignalRelay relay;
  const pid_t child = fork();
  if (child < 0) os::throw_errno("fork");
  if (child == 0) {
    relay.restore_inherited();
    become_command(command, agent, task);
  }
  const SignalRelay::End end = relay.supervise(child);
  step::report_task_exit(agent, task, end.wait_status, end.was_told_to_stop);
  return end.wait_status;
}

// A script may run us twice in one step. The second run must not take over the first one's parts.
step::StepConfig make_own_step_config(const options::Settings& settings, const Launched& launched,
                                      const std::vector<std::string>& command) {
  for (int repeat = 0;; ++repeat) {
    const std::string key = launched.key + (repeat > 0 ? "r" + std::to_string(repeat) : "");
    step::StepConfig step_config = step::make_step_config(
        settings, {launched.job_id, launched.step_id, key, command, os::words_of(environ)});
    step_config.binder = launched.binder;
    if (!step::Rendezvous(step_config.parts).has_saved_parts()) return step_config;
  }
}

void require_one_output(const std::string& pattern) {
  for (const char* name :
       {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURMD_NODENAME", "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_LOCAL_RANK", "PMI_RANK", "PMIX_RANK"}) {
    const std::string field = std::string("%q{") + name + "}";
    if (pattern.find(field) == std::string::npos) continue;
    throw std::runtime_error("all ranks go into one file, so the output cannot hold " + field);
  }
}

void relay_outcome(ipc::Channel& agent, const step::StepConfig& step_config,
                   const std::filesystem::path& spool, bool is_first_task) {
  std::optional<os::ProgressLine> progress(std::in_place, "writing the profile", true);
  bool has_closed = false;
  while (const auto message = agent.receive(-1)) {
    const std::string kind = message->fields.kind();
    if (kind == "release") {
      return os::print_message("a rank ended before the others; " + step_config.shown_output +
                               " will be written once they have all ended");
    }
    if (kind == "progress" && progress)
      progress->show(static_cast<int>(message->fields.number("percent")));
    if (kind != "closing") continue;
    progress.reset();
    has_closed = true;
    for (const std::string& line : message->fields.all("line")) os::print_message(line);
  }
  if (!has_closed && is_first_task) {
    os::print_message(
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
  if (launched.launch.task_count > 1) require_one_output(settings.output);
  const step::StepConfig step_config = make_own_step_config(settings, launched, command);
  step::check_writable(step_config.output);
  if (std::filesystem::path(command[0]).filename() == "srun") {
    throw std::runtime_error("put srun first: srun [OPTIONS] rankscope run -- PROGRAM");
  }

  ipc::Channel agent = reach_agent(launched, settings, step_config);
  const int status = run_to_its_end(command, agent, launched.task);
  // From here a signal ends the wait, but not the merge.
  relay_outcome(agent, step_config, step::spool_folder(settings, step_config.key),
                launched.task == 0);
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
