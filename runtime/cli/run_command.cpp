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
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/rendezvous.hpp"
#include "runtime/step/stall.hpp"
#include "runtime/step/start_agent.hpp"
#include "runtime/step/task_setup.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::cli {
namespace {

const step::TaskEnvironment kOwnEnvironment{
    options::own_variable, [](const std::string& name, const std::optional<std::string>& value) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }};

struct RunOptions {
  std::map<std::string, std::vector<std::string>> values;  // by option
  std::vector<std::string> command;
};

std::string flag_of(const options::Option& option) { return std::string("--") + option.name; }

// The site's keys go to the agent as the plugin would pass them.
options::Settings read_settings(const RunOptions& given, std::vector<std::string>& site_arguments) {
  options::Settings settings;
  settings.read_variables(options::own_variable, true);
  for (const options::Option& option : options::option_table()) {
    if (option.scope == options::Scope::kPlugin) continue;
    std::vector<std::string> values = given.values.at(option.name);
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

step::StartedAgent reach_agent(const Launched& launched, const options::Settings& settings,
                               const ipc::StepConfig& step_config) {
  if (launched.local_task == 0) {
    step::StartedAgent agent = step::start_agent(launched.launch, std::nullopt);
    agent.channel.send(step_config);
    return agent;
  }
  const std::int64_t deadline_ns = wire::clock_ns() + settings.peer_timeout_ns / 2;
  while (true) {
    ipc::Channel agent = ipc::Channel::connect(step::session_folder(settings, step_config.key));
    if (agent.is_open() || wire::clock_ns() > deadline_ns) return {std::move(agent)};
    usleep(2000);
  }
}

[[noreturn]] void become_command(const std::vector<std::string>& command,
                                 const step::StartedAgent& agent, int task,
                                 const step::Recorder& recorder) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!step::join_step(agent.channel, task, recorder, kOwnEnvironment)) {
    os::print_message("this task runs unprofiled: " + agent.why_silent());
  }
  execvp(command[0].c_str(), os::c_strings(command).data());
  const int cause = errno;
  os::print_message("cannot run " + command[0] + ": " + std::strerror(cause));
  _exit(cause == ENOENT ? 127 : 126);
}

// Gives its wait status.
int run_to_its_end(const std::vector<std::string>& command, const step::StartedAgent& agent,
                   int task, const step::Recorder& recorder) {
  const SignalRelay relay;
  const pid_t child = fork();
  if (child < 0) os::throw_errno("fork");
  if (child == 0) {
    relay.restore_inherited();
    become_command(command, agent, task, recorder);
  }
  const SignalRelay::End end = relay.supervise(child);
  agent.channel.send(ipc::TaskExit{task, end.wait_status, wire::clock_ns(), end.was_told_to_stop});
  return end.wait_status;
}

// A script may run us twice in one step. The second run must not take over the first one's parts.
ipc::StepConfig make_own_step_config(const options::Settings& settings, const Launched& launched,
                                     const std::vector<std::string>& command) {
  for (int repeat = 0;; ++repeat) {
    const std::string key = launched.key + (repeat > 0 ? "r" + std::to_string(repeat) : "");
    ipc::StepConfig step_config = step::make_step_config(
        settings, {launched.job_id, launched.step_id, key, command, os::words_of(environ)});
    step_config.binder = launched.binder;
    const auto is_taken = [parts = step_config.parts] {
      return step::Rendezvous(parts).has_saved_parts();
    };
    if (!step::unless_stalled(is_taken).value_or(false)) return step_config;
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

void relay_outcome(ipc::Channel& agent, const ipc::StepConfig& step_config,
                   const std::filesystem::path& spool, bool is_first_task) {
  std::optional<os::ProgressLine> progress(std::in_place, "writing the profile", true);
  bool has_closed = false;
  while (const auto message = agent.receive(-1)) {
    if (message->fields.as<ipc::ReleaseTask>()) {
      return os::print_message("a rank ended before the others; " + step_config.shown_output +
                               " will be written once they have all ended");
    }
    if (const auto merged = message->fields.as<ipc::MergeProgress>(); merged && progress)
      progress->show(merged->percent);
    const auto result = message->fields.as<ipc::AgentResult>();
    if (!result) continue;
    progress.reset();
    has_closed = true;
    for (const std::string& line : result->lines) os::print_message(line);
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

int run_profiled(const RunOptions& given) {
  const std::vector<std::string>& command = given.command;
  step::leave_enclosing_step(kOwnEnvironment);
  Launched launched = read_launcher();
  const options::Settings settings = read_settings(given, launched.launch.site_arguments);
  if (launched.launch.task_count > 1) require_one_output(settings.output);
  const ipc::StepConfig step_config = make_own_step_config(settings, launched, command);
  step::check_writable_unless_stalled(step_config.output);
  if (std::filesystem::path(command[0]).filename() == "srun") {
    throw std::runtime_error("put srun first: srun [OPTIONS] rankscope run -- PROGRAM");
  }

  // Said at the start too, since the job may be long.
  const bool is_on_login_node =
      !launched.job_id.empty() && !options::own_variable("SLURMD_NODENAME");
  if (is_on_login_node && os::is_mpirun(command[0])) {
    os::print_message("only ranks on " + os::host_name() + " will be recorded. " +
                      step::kHowToSpanNodes);
  }

  step::StartedAgent agent = reach_agent(launched, settings, step_config);
  const int status = run_to_its_end(command, agent, launched.task, step::Recorder::open(settings));
  // From here a signal ends the wait, but not the merge.
  relay_outcome(agent.channel, step_config, step::spool_folder(settings, step_config.key),
                launched.task == 0);
  return end_as(status);
}

}  // namespace

void add_run(CLI::App& parent, std::span<char*> words) {
  auto [app, given] = add_command(
      parent, "run", "Profile a command without the Slurm plugin: around a launcher, or inside one",
      run_profiled);
  for (const options::Option& option : options::option_table()) {
    if (option.scope == options::Scope::kPlugin) continue;
    const std::string_view name = option.name;
    CLI::Option* flag = add_repeated(app, (name == "output" ? "-o," : "") + flag_of(option),
                                     given.values[option.name], option.help_with_default());
    flag->type_name(option.value_name);
    if (name != "tag" && name != "env") flag->take_last();
  }
  // CLI11 splits a word such as [1,2], so it only counts the command's words.
  const auto take_words = [&app = app, &given = given, words](const std::vector<std::string>&) {
    const auto count = std::ranges::count_if(app.parse_order(), &CLI::Option::get_positional);
    given.command.assign(words.end() - count, words.end());
  };
  app.add_option_function<std::vector<std::string>>("COMMAND", take_words,
                                                    "The program and its arguments, after --")
      ->required()
      ->take_all();
  app.positionals_at_end();
}

}  // namespace rankscope::cli
