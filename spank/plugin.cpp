// The entry points, and the options.
#include "spank/plugin.hpp"

#include <slurm/slurm.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>

#include "runtime/os/text.hpp"
#include "runtime/step/step_config.hpp"

namespace rankscope::spank {
namespace {

// Nothing may unwind into Slurm.
template <typename Work>
bool succeeds(Work work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    slurm_error("rankscope: %s", error.what());
    return false;
  }
}

// For srun, sbatch and salloc. Slurm ignores what an optional plugin's hooks return.
int refuse_on_failure(auto work) {
  if (!succeeds(work)) std::exit(1);
  return ESPANK_SUCCESS;
}

// A failure in slurmstepd could drain the node.
int carry_on(auto work) {
  succeeds(work);
  return ESPANK_SUCCESS;
}

int take_flag(int index, const char* argument, int remote) {
  const auto store = [&] {
    const std::string name = options::option_table()[index].name;
    const std::string value = argument == nullptr ? "" : argument;
    if (remote == 0) options::Settings().set(name, value, "--profile-" + name);
    std::string& flag = plugin().flags[name];
    flag = name == "tag" && !flag.empty() ? flag + "," + value : value;
  };
  return remote == 0 ? refuse_on_failure(store) : carry_on(store);
}

void initialise(spank_t handle, int count, char** arguments) {
  plugin() = {.site_arguments = {arguments, arguments + count}};
  try {
    step::site_settings(plugin().site_arguments);
  } catch (const options::BadValue& error) {
    plugin().site_error = error.what();
    plugin().site_arguments.clear();
  }
  if (spank_context() == S_CTX_REMOTE) plugin().has_pyxis_options = has_pyxis_options(handle);
  if (spank_context() == S_CTX_JOB_SCRIPT || spank_context() == S_CTX_SLURMD) return;

  int index = 0;
  for (const options::Option& option : options::option_table()) {
    std::string name = std::string("profile-") + option.name;
    std::string help = option.help_with_default();
    spank_option flag{name.data(), const_cast<char*>(option.value_name), help.data(), 1, index++,
                      take_flag};
    if (option.scope == options::Scope::kUser) spank_option_register(handle, &flag);
  }
}

}  // namespace

Plugin& plugin() {
  // Never destroyed: srun calls slurm_spank_exit from an exit handler.
  static auto* const state = new Plugin;
  return *state;
}

std::optional<std::string> tag_flags(const options::Lookup& lookup) {
  const auto flag = plugin().flags.find("tag");
  if (flag == plugin().flags.end()) return std::nullopt;
  const auto earlier = lookup(kTagsVariable);
  return earlier ? *earlier + "," + flag->second : flag->second;
}

options::Settings job_settings(const options::Lookup& lookup) {
  options::Settings settings = step::site_settings(plugin().site_arguments);
  settings.read_variables(lookup);
  for (const auto& [name, value] : plugin().flags) settings.set(name, value, "--profile-" + name);
  if (const auto tags = tag_flags(lookup)) settings.set("tag", *tags, "--profile-tag");
  return settings;
}

bool is_requested(const std::string& native_value) {
  // Slurm itself goes by substrings.
  const std::string value = os::lower_case(native_value);
  const auto holds = [&](const char* word) { return value.find(word) != std::string::npos; };
  return !plugin().flags.empty() || (!holds("none") && (holds("all") || holds("task")) &&
                                     step::site_settings(plugin().site_arguments).native);
}

std::optional<std::string> site_objection() {
  if (!plugin().site_error.empty()) return plugin().site_error;
  const std::string file = step::site_settings(plugin().site_arguments).disable_file;
  if (file.empty() || access(file.c_str(), F_OK) != 0) return std::nullopt;
  return "the site has turned profiling off (" + file + " exists)";
}

std::vector<std::string> job_command(spank_t handle) {
  int count = 0;
  char** words = nullptr;
  if (spank_get_item(handle, S_JOB_ARGV, &count, &words) != ESPANK_SUCCESS || count < 1)
    return {""};
  std::vector<std::string> command;
  for (int index = 0; index < count && words[index] != nullptr; ++index) {
    command.emplace_back(words[index]);
  }
  return command;
}

}  // namespace rankscope::spank

using namespace rankscope::spank;

#pragma GCC visibility push(default)
extern "C" {

extern const char plugin_name[] = "rankscope";
extern const char plugin_type[] = "spank";
extern const unsigned int plugin_version = SLURM_VERSION_NUMBER;
extern const unsigned int spank_plugin_version = 1;

int slurm_spank_init(spank_t handle, int count, char** arguments) {
  return carry_on([&] { initialise(handle, count, arguments); });
}

int slurm_spank_init_post_opt(spank_t handle, int /*count*/, char** /*arguments*/) {
  if (spank_context() == S_CTX_REMOTE) return carry_on([&] { start_node(handle); });
  return refuse_on_failure(check_submission);
}

int slurm_spank_local_user_init(spank_t handle, int /*count*/, char** /*arguments*/) {
  return refuse_on_failure([&] { prepare_step(handle); });
}

int slurm_spank_task_post_fork(spank_t /*handle*/, int /*count*/, char** /*arguments*/) {
  return carry_on(confine_agent);
}

int slurm_spank_task_init(spank_t handle, int /*count*/, char** /*arguments*/) {
  return carry_on([&] { start_task(handle); });
}

int slurm_spank_task_exit(spank_t handle, int /*count*/, char** /*arguments*/) {
  return carry_on([&] { end_task(handle); });
}

int slurm_spank_exit(spank_t /*handle*/, int /*count*/, char** /*arguments*/) {
  return carry_on(spank_context() == S_CTX_REMOTE ? end_node : wait_for_profile);
}

int slurm_spank_job_epilog(spank_t handle, int count, char** arguments) {
  return carry_on([&] {
    initialise(handle, count, arguments);
    wait_for_agents(handle);
  });
}

}  // extern "C"
#pragma GCC visibility pop
