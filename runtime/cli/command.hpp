// How a subcommand declares itself: a struct for what the user gave, and a function to run on it.
#pragma once

#include <CLI/CLI.hpp>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace rankscope::cli {

constexpr int kExitOk = 0;
constexpr int kExitCheckFailed = 1;
constexpr int kExitUnusable = 2;

// `run` gives the exit status. An exception becomes one line on standard error and status 2.
template <typename Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& parent, const std::string& name,
                                           const std::string& summary, int (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App& app = *parent.add_subcommand(name, summary);
  app.option_defaults()->take_last();
  app.callback([options, run] { throw CLI::RuntimeError(run(*options)); });
  return {app, *options};
}

// Sets `target` to what `parse` makes of the value. An error gets the option's name in front.
CLI::Option* add_parsed(CLI::App& app, const std::string& name, auto& target, auto parse,
                        const std::string& help) {
  const auto set = [&target, name, parse](const std::string& text) {
    try {
      target = parse(text);
    } catch (const std::exception& error) {
      throw std::runtime_error(name + ": " + error.what());
    }
  };
  return app.add_option_function<std::string>(name, set, help);
}

// These take words as they are typed. CLI11's own bindings read "" as nothing, and 010 as eight.
CLI::Option* add_text(CLI::App& app, const std::string& name, std::optional<std::string>& target,
                      const std::string& help);
CLI::Option* add_count(CLI::App& app, const std::string& name, std::optional<int>& target,
                       const std::string& help, int max = std::numeric_limits<int>::max());
// One value each time the option is given.
CLI::Option* add_repeated(CLI::App& app, const std::string& name, std::vector<std::string>& target,
                          const std::string& help);

void add_compare(CLI::App& parent);
void add_doctor(CLI::App& parent);
void add_export(CLI::App& parent);
void add_import(CLI::App& parent);
void add_merge(CLI::App& parent);
void add_record(CLI::App& parent);
void add_report(CLI::App& parent);
void add_run(CLI::App& parent, std::span<char*> words);
void add_snapshot(CLI::App& parent);
void add_stage(CLI::App& parent);
void add_status(CLI::App& parent);
void add_topology(CLI::App& parent);

// `words` is the command line that it will parse.
std::shared_ptr<CLI::App> make_app(std::span<char*> words);

}  // namespace rankscope::cli
