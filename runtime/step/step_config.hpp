// The two messages with which an agent starts: one about the node, and one about the run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/options/output_pattern.hpp"
#include "runtime/options/settings.hpp"

namespace rankscope::step {

// Carries the step configuration from srun to the nodes. Slurm passes SLURM_* on, whatever --export
// says.
constexpr const char* kStepConfigVariable = "SLURM_RANKSCOPE_TICKET";

// From whoever starts the agent. Under the plugin, the user has no say in any of it.
struct Launch {
  static constexpr const char* kKind = "launch";

  std::string mode;                         // "step" or "batch" under the plugin, else "run"
  std::vector<std::string> site_arguments;  // KEY=VALUE
  int node_index = 0;
  int node_count = 0;  // 0 if the launcher does not say; the index is then the node's first task
  int local_task_count = 1, task_count = 1;
  int cpus_per_task = 0;
  std::string allocated_cores, slurm_version;
  std::int64_t start_ns = 0, start_unix_ns = 0;

  static void each_field(auto& self, auto visit) {
    visit("mode", self.mode);
    visit("site", self.site_arguments);
    visit("node", self.node_index);
    visit("nodes", self.node_count);
    visit("local_tasks", self.local_task_count);
    visit("tasks", self.task_count);
    visit("cpus_per_task", self.cpus_per_task);
    visit("cores", self.allocated_cores);
    visit("slurm", self.slurm_version);
    visit("start", self.start_ns);
    visit("start_unix", self.start_unix_ns);
  }
};

// Made as the user, and read only as the user.
struct StepConfig {
  static constexpr const char* kKind = "ticket";

  std::string key;  // tells this run from every other
  std::string output, shown_output;
  std::string parts;  // OUTPUT.parts/KEY: where agents meet, and spools are saved
  std::string job_id, step_id, name, command;
  std::vector<std::string> options, environment;  // NAME=VALUE
  int restart_count = 0;
  int umask = 022;
  // Who chose the tasks' binding: "user", "launcher", "unknown", or "inner" when the task is itself
  // a launcher or a script, and binding is left to what it starts.
  std::string binder = "launcher";

  static void each_field(auto& self, auto visit) {
    visit("key", self.key);
    visit("output", self.output);
    visit("shown_output", self.shown_output);
    visit("parts", self.parts);
    visit("job", self.job_id);
    visit("step", self.step_id);
    visit("name", self.name);
    visit("command", self.command);
    visit("option", self.options);
    visit("variable", self.environment);
    visit("restarts", self.restart_count);
    visit("umask", self.umask);
    visit("binder", self.binder);
  }
};

struct Submission {
  std::string job_id, step_id;  // empty outside Slurm
  std::string key_suffix;       // the same on every node
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=VALUE
  std::filesystem::path folder = std::filesystem::current_path();
};

options::Lookup lookup_in(const std::vector<std::string>& environment);

// Throws if the output's pattern cannot be filled in.
StepConfig make_step_config(const options::Settings& settings, const Submission& submission);

// Throws, naming the cause, unless a file could be made at `output`. Makes nothing.
void check_writable(const std::filesystem::path& output);
void check_folder(std::filesystem::path folder, const std::filesystem::path& output);

options::Settings site_settings(const std::vector<std::string>& site_arguments);

// The variables that affect performance, with anything like a secret masked.
std::vector<std::string> performance_variables(const std::vector<std::string>& environment);

}  // namespace rankscope::step
