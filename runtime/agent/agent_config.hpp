#pragma once

#include <filesystem>
#include <string>

#include "runtime/options/settings.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/step/rendezvous.hpp"
#include "runtime/step/step_config.hpp"

namespace rankscope::agent {

// What this node's agent was started for.
struct AgentConfig {
  ipc::Launch launch;
  ipc::StepConfig step;
  options::Settings settings;
  std::string node_name{};  // Slurm's, once a task has said it
  bool is_alone = false;    // it cannot see the others' folder, so it writes a file of its own

  [[nodiscard]] bool is_first() const { return is_alone || launch.node_index == 0; }
  [[nodiscard]] bool spans_nodes() const { return launch.local_task_count < launch.task_count; }
  [[nodiscard]] bool has_peers() const { return spans_nodes() && !is_alone; }
  [[nodiscard]] std::int64_t beat_ns() const { return settings.peer_timeout_ns / 6; }
  [[nodiscard]] std::int64_t progress_period_ns() const {
    constexpr std::int64_t kLongestNs = 5'000'000'000;
    return std::min(settings.stall_ns.value_or(INT64_MAX) / 4, kLongestNs);
  }
  [[nodiscard]] step::Rendezvous rendezvous() const { return step::Rendezvous(step.parts); }
  [[nodiscard]] std::filesystem::path spool_folder() const {
    return step::spool_folder(settings, step.key);
  }

  // Gives the line that tells the user.
  std::string go_alone() {
    is_alone = true;
    if (spans_nodes()) {
      const std::filesystem::path shared = step.output;
      step.output = shared.parent_path() /
                    (shared.stem().string() + "." + os::host_name() + shared.extension().string());
    }
    step.shown_output = step.output;
    return "the output folder is not shared with " + os::host_name() +
           ", so that node writes a file of its own: " + step.output;
  }
};

}  // namespace rankscope::agent
