// The plugin in slurmstepd. As root it only starts the agent and sends it messages: it opens no
// path of the user's, does not read the step configuration, and never waits for an answer.
#include <slurm/slurm.h>

#include <algorithm>

#include "runtime/os/console.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/start_agent.hpp"
#include "runtime/step/task_setup.hpp"
#include "runtime/wire/layout.hpp"
#include "spank/plugin.hpp"

namespace rankscope::spank {
namespace {

struct Node {
  step::StartedAgent agent;
  step::Recorder recorder;
  bool is_batch = false, is_confined = false;
  std::string objection;  // why a step that asked for profiling runs without
};
Node* node = nullptr;

int count(spank_t handle, spank_item_t name) {
  return static_cast<int>(item<std::uint32_t>(handle, name));
}

std::string text(spank_t handle, spank_item_t name) {
  const char* value = item<char*>(handle, name);
  return value == nullptr ? "" : value;
}

std::string job_id(spank_t handle) { return std::to_string(item<std::uint32_t>(handle, S_JOB_ID)); }

std::vector<std::string> job_environment(spank_t handle) {
  return os::words_of(item<char**>(handle, S_JOB_ENV));
}

step::TaskEnvironment task_environment(spank_t handle) {
  return {[handle](const std::string& name) {
            const auto environment = job_environment(handle);
            return step::lookup_in(environment)(name);
          },
          [handle](const std::string& name, const std::optional<std::string>& value) {
            if (value) {
              spank_setenv(handle, name.c_str(), value->c_str(), 1);
            } else {
              spank_unsetenv(handle, name.c_str());
            }
          }};
}

step::JobUser job_user(spank_t handle) {
  gid_t* groups = nullptr;
  int group_count = 0;
  step::JobUser user{.job_id = job_id(handle)};
  // A failure must not leave the ids at 0.
  if (spank_get_item(handle, S_JOB_UID, &user.uid) != ESPANK_SUCCESS ||
      spank_get_item(handle, S_JOB_GID, &user.gid) != ESPANK_SUCCESS) {
    throw std::runtime_error("Slurm did not say whose job this is");
  }
  spank_get_item(handle, S_JOB_SUPPLEMENTARY_GIDS, &groups, &group_count);
  user.groups.assign(groups, groups + group_count);
  return user;
}

// The batch script's step configuration is made here, in its task: as the user, and in its working
// folder.
void send_batch_step_config(spank_t handle, const step::TaskEnvironment& environment) {
  ipc::StepConfig step_config = step::make_step_config(job_settings(environment.get),
                                                       {.job_id = job_id(handle),
                                                        .step_id = "batch",
                                                        .key_suffix = os::random_token(4),
                                                        .command = job_command(handle),
                                                        .environment = job_environment(handle)});
  step_config.binder = "inner";
  step::check_writable_unless_stalled(step_config.output);
  node->agent.channel.send(step_config, STDERR_FILENO);
}

}  // namespace

bool has_pyxis_options(spank_t handle) {
  return std::ranges::any_of(job_environment(handle), [](const std::string& entry) {
    const std::string name = os::lower_case(entry.substr(0, entry.find('=')));
    return name.ends_with("pyxis_container_image") || name.ends_with("pyxis_container_name");
  });
}

void start_node(spank_t handle) {
  const auto step_id = item<std::uint32_t>(handle, S_JOB_STEPID);
  const bool is_batch = step_id == SLURM_BATCH_SCRIPT;
  const options::Lookup variable = task_environment(handle).get;
  const auto step_config = variable(step::kStepConfigVariable);
  if (is_batch ? !is_requested(variable("SLURM_PROFILE").value_or(""))
               : step_id > SLURM_MAX_NORMAL_STEP_ID || !step_config) {
    return;
  }
  node = new Node{.is_batch = is_batch, .objection = site_objection().value_or("")};
  if (!node->objection.empty()) return;

  ipc::Launch launch{.mode = "batch",
                     .site_arguments = plugin().site_arguments,
                     .slurm_version = text(handle, S_SLURM_VERSION)};
  if (!is_batch) {
    launch.mode = "step";
    launch.node_index = count(handle, S_JOB_NODEID);
    launch.node_count = count(handle, S_JOB_NNODES);
    launch.local_task_count = count(handle, S_JOB_LOCAL_TASK_COUNT);
    launch.task_count = count(handle, S_JOB_TOTAL_TASK_COUNT);
    launch.allocated_cores = text(handle, S_STEP_ALLOC_CORES);
    // Slurm says 1 also when the user said nothing.
    const int cpus_per_task = count(handle, S_STEP_CPUS_PER_TASK);
    launch.cpus_per_task = cpus_per_task > 1 || variable("SLURM_CPUS_PER_TASK") ? cpus_per_task : 0;
  }
  node->objection = "the agent could not be started; see slurmd's log";
  node->agent = step::start_agent(launch, job_user(handle));
  node->recorder = step::Recorder::open(step::site_settings(plugin().site_arguments));
  node->recorder.enters_container = plugin().has_pyxis_options;
  node->objection.clear();
  if (!is_batch && !node->agent.channel.forward(*step_config)) {
    node->objection = node->agent.why_silent();
  }
}

// Slurm makes the job's cpuset and device filter after start_node(), and before this.
void confine_agent() {
  if (node == nullptr || std::exchange(node->is_confined, true)) return;
  node->agent.launcher.send(ipc::JobIsConfined{os::read_file("/proc/self/cgroup").value_or("")});
}

// In the task's own process, as the user, just before exec.
void start_task(spank_t handle) {
  const step::TaskEnvironment environment = task_environment(handle);
  step::leave_enclosing_step(environment);
  environment.set(step::kStepConfigVariable, std::nullopt);
  if (node == nullptr) return;

  std::string objection = node->objection;
  try {
    if (objection.empty() && node->is_batch) send_batch_step_config(handle, environment);
    const int task = node->is_batch ? 0 : count(handle, S_TASK_GLOBAL_ID);
    if (objection.empty() &&
        step::join_step(node->agent.channel, task, node->recorder, environment))
      return;
    if (objection.empty()) objection = node->agent.why_silent();
  } catch (const std::exception& error) {
    objection = error.what();
  }
  if (item<int>(handle, S_TASK_ID) != 0) return;
  os::print_message((node->is_batch ? "the batch script runs unprofiled: "
                                    : "the tasks on " + os::host_name() + " run unprofiled: ") +
                    objection);
}

void end_task(spank_t handle) {
  if (node == nullptr) return;
  node->agent.channel.send(ipc::TaskExit{node->is_batch ? 0 : count(handle, S_TASK_GLOBAL_ID),
                                         item<int>(handle, S_TASK_EXIT_STATUS), wire::clock_ns()});
}

void end_node() { delete std::exchange(node, nullptr); }

}  // namespace rankscope::spank
