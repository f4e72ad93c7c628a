// What a task does between fork and exec, as the user, under the plugin and `rankscope run` alike.
#pragma once

#include <sched.h>

#include <functional>
#include <optional>
#include <string>

#include "runtime/ipc/channel.hpp"
#include "runtime/options/settings.hpp"

namespace rankscope::step {

struct TaskEnvironment {
  options::Lookup get;
  std::function<void(const std::string& name, const std::optional<std::string>& value)> set;
};

// What a task needs of this node's files. It is made before any container can hide them.
struct Recorder {
  static Recorder open(const options::Settings& settings);

  os::UniqueFd folder;
  std::string chunk_dir;
  bool enters_container = false;  // Another plugin will move the task into one, or has.
};

std::string mask_bytes(const cpu_set_t& mask);
cpu_set_t mask_from_bytes(const std::string& bytes);

// Asks the agent where to run, binds the calling process and sets the preload. If no answer comes
// within a few seconds, it changes nothing and gives false.
bool join_step(const ipc::Channel& agent, int task, const Recorder& recorder,
               const TaskEnvironment& environment);

// Undoes the set-up of an enclosing profiled step, such as the batch script's.
void leave_enclosing_step(const TaskEnvironment& environment);

}  // namespace rankscope::step
