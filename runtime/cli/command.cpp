#include "runtime/cli/command.hpp"

#include <fmt/format.h>

#include "runtime/cli/entry_points.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {

CLI::Option* add_text(CLI::App& app, const std::string& name, std::optional<std::string>& target,
                      const std::string& help) {
  return add_parsed(app, name, target, std::identity(), help);
}

CLI::Option* add_count(CLI::App& app, const std::string& name, std::optional<int>& target,
                       const std::string& help, int max) {
  const auto set = [&target, name, max](const std::string& text) {
    target = os::to_integer<int>(text);
    if (target >= 1 && target <= max) return;
    throw std::runtime_error(
        max == std::numeric_limits<int>::max()
            ? fmt::format("{} takes a whole number from 1 up, not \"{}\"", name, text)
            : fmt::format("{} takes 1 to {}, not '{}'", name, max, text));
  };
  return app.add_option_function<std::string>(name, set, help)->type_name("N");
}

CLI::Option* add_repeated(CLI::App& app, const std::string& name, std::vector<std::string>& target,
                          const std::string& help) {
  return app.add_option(name, target, help)->expected(1)->allow_extra_args(false)->take_all();
}

// CLI11 would show "FILE TEXT".
static void hide_types_of_positionals(CLI::App& app) {
  for (CLI::Option* option : app.get_options(&CLI::Option::get_positional)) option->type_name("");
  for (CLI::App* command : app.get_subcommands({})) hide_types_of_positionals(*command);
}

std::shared_ptr<CLI::App> make_app(std::span<char*> words) {
  auto app = std::make_shared<CLI::App>(
      "Profiles MPI, CUDA and NVTX activity of every rank into one HDF5 file.", "rankscope");
  app->set_version_flag("--version", "rankscope " RANKSCOPE_VERSION);
  app->require_subcommand(0, 1);
  for (const auto add :
       {add_compare, add_doctor, add_export, add_import, add_merge, add_record, add_report})
    add(*app);
  add_run(*app, words);
  for (const auto add : {add_snapshot, add_stage, add_status, add_topology}) add(*app);
  hide_types_of_positionals(*app);
  return app;
}

int run_command_line(std::span<char*> words) {
  const auto app = make_app(words);
  try {
    app->parse(static_cast<int>(words.size()), words.data());
    std::fputs(app->help().c_str(), stderr);
  } catch (const CLI::RuntimeError& end) {
    return end.get_exit_code();
  } catch (const CLI::Success& request) {
    return app->exit(request);
  } catch (const CLI::ParseError& error) {
    os::print_message(error.what() + std::string(" (see --help)"));
  } catch (const std::exception& error) {
    os::print_message(error.what());
  }
  return kExitUnusable;
}

}  // namespace rankscope::cli
