// Works out what a run is called, where it goes, and what of its environment is kept.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/ipc/messages.hpp"
#include "runtime/options/output_pattern.hpp"
#include "runtime/options/settings.hpp"

namespace rankscope::step {

constexpr const char* kHowToSpanNodes =
    "For other nodes, use `srun --profile=all PROGRAM` or `mpirun rankscope run -- PROGRAM`";

// Carries the step configuration from srun to the nodes. Slurm passes SLURM_* on, whatever --export
// says.
constexpr const char* kStepConfigVariable = "SLURM_RANKSCOPE_TICKET";

struct Submission {
  std::string job_id, step_id;  // empty outside Slurm
  std::string key_suffix;       // the same on every node
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=VALUE
  std::filesystem::path folder = std::filesystem::current_path();
};

options::Lookup lookup_in(const std::vector<std::string>& environment);

// Throws if the output's pattern cannot be filled in.
ipc::StepConfig make_step_config(const options::Settings& settings, const Submission& submission);

// Throws, naming the cause, unless a file could be made at `output`. Makes nothing.
void check_writable(const std::filesystem::path& output);
void check_writable_unless_stalled(const std::filesystem::path& output);
void check_folder(std::filesystem::path folder, const std::filesystem::path& output);

options::Settings site_settings(const std::vector<std::string>& site_arguments);

// The variables that affect performance, with anything like a secret masked.
std::vector<std::string> performance_variables(const std::vector<std::string>& environment);

}  // namespace rankscope::step
