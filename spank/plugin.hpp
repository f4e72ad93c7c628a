// What the plugin's contexts share. Each context has a file of its own.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/options/settings.hpp"

// Older releases declare the entry points outside their own extern "C".
#pragma GCC visibility push(default)
extern "C" {
#include <slurm/spank.h>
}
#pragma GCC visibility pop

namespace rankscope::spank {

struct Plugin {
  std::vector<std::string> site_arguments;
  std::map<std::string, std::string> flags;  // the --profile-NAME given, by NAME
  std::string site_error;                    // why plugstack.conf's line cannot be used
  bool has_pyxis_options = false;
};

Plugin& plugin();

// Slurm passes on only the last of a repeated flag, so sbatch and salloc put all the tags here.
constexpr const char* kTagsVariable = "SLURM_RANKSCOPE_TAGS";
std::optional<std::string> tag_flags(const options::Lookup& lookup);

// The site's defaults, then the job's variables, then the flags. Throws options::BadValue.
options::Settings job_settings(const options::Lookup& lookup);

// Whether the flags or this value of Slurm's own --profile ask for rankscope.
bool is_requested(const std::string& native_value);

// Why the site cannot profile now, if so.
std::optional<std::string> site_objection();

template <typename Value>
Value item(spank_t handle, spank_item_t name) {
  Value value{};
  spank_get_item(handle, name, &value);
  return value;
}

std::vector<std::string> job_command(spank_t handle);

// srun, sbatch and salloc. An exception refuses the job.
bool site_chose_binding(std::uint32_t job_id);  // asks slurmctld
void check_submission();
void prepare_step(spank_t handle);
void wait_for_profile();

// slurmstepd. An exception is logged, and the job runs on.
bool has_pyxis_options(spank_t handle);  // Slurm removes them after slurm_spank_init.
void start_node(spank_t handle);
void confine_agent();
void start_task(spank_t handle);
void end_task(spank_t handle);
void end_node();

void wait_for_agents(spank_t handle);

}  // namespace rankscope::spank
