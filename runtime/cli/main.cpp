#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>

#include "runtime/cli/command.hpp"

namespace rankscope::cli {
namespace {

void declare(CLI::App& app, const Parameter& parameter) {
  const std::string names =
      parameter.short_name.empty() ? parameter.name : parameter.short_name + "," + parameter.name;
  if (parameter.arity == Arity::kFlag) {
    app.add_flag(names)->description(parameter.help);
    return;
  }
  CLI::Option* option = app.add_option(names)->description(parameter.help);
  option->type_name(parameter.value_name)->required(parameter.required);
  if (!parameter.choices.empty()) option->check(CLI::IsMember(parameter.choices));
  const bool positional = parameter.name.front() != '-';
  if (parameter.arity == Arity::kOne) {
    if (!positional) option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    return;
  }
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (positional) option->expected(1, -1)->allow_extra_args();
}

void declare(CLI::App& parent, const Command& command) {
  CLI::App& app = *parent.add_subcommand(command.name, command.summary);
  for (const Parameter& parameter : command.parameters) declare(app, parameter);
  for (const Command& subcommand : command.subcommands) declare(app, subcommand);
  if (!command.subcommands.empty()) app.require_subcommand(1);
  // Whatever follows the command to run belongs to that command.
  if (!command.parameters.empty() && command.parameters.back().name == "COMMAND") {
    app.positionals_at_end();
  }
}

int dispatch(const CLI::App& parent, const std::vector<Command>& commands) {
  const CLI::App& app = *parent.get_subcommands().front();
  const Command& command = *std::find_if(
      commands.begin(), commands.end(), [&](const Command& c) { return c.name == app.get_name(); });
  if (!command.subcommands.empty()) return dispatch(app, command.subcommands);
  Arguments arguments;
  for (const Parameter& parameter : command.parameters) {
    const CLI::Option* option = app.get_option(parameter.name);
    if (option->count() > 0) arguments.set(parameter.name, option->results());
  }
  return command.run(arguments);
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Profiles MPI, CUDA and NVTX activity of every rank into one HDF5 file.",
               "rankscope");
  app.set_version_flag("--version", "rankscope " RANKSCOPE_VERSION);
  app.require_subcommand(0, 1);
  std::vector<Command>& commands = registered_commands();
  std::sort(commands.begin(), commands.end(),
            [](const Command& a, const Command& b) { return a.name < b.name; });
  for (const Command& command : commands) declare(app, command);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "rankscope: %s (see --help)\n", error.what());
    return kExitUnusable;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kExitUnusable;
  }
  return dispatch(app, commands);
}

}  // namespace
}  // namespace rankscope::cli

int main(int argc, char** argv) {
  try {
    return rankscope::cli::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rankscope: %s\n", error.what());
    return rankscope::cli::kExitUnusable;
  }
}
