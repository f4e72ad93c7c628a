// What a task does between fork and exec, as the user, under the plugin and `rankscope run` alike.
#pragma once

#include <sched.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/ipc/channel.hpp"
#include "runtime/options/settings.hpp"

namespace rankscope::step {

struct TaskEnvironment {
  options::Lookup get;
  std::function<void(const std::string& name, const std::optional<std::string>& value)> set;
};

struct TaskRequest {
  static constexpr const char* kKind = "task";

  int task = 0, pid = 0;
  std::string cpu_mask;
  bool has_visible_gpus = false;
  std::string visible_gpus, step_gpus;
  std::vector<std::string> taken_injections;  // variables that another tool has set

  static void each_field(auto& self, auto visit) {
    visit("task", self.task);
    visit("pid", self.pid);
    visit("mask", self.cpu_mask);
    visit("has_gpus", self.has_visible_gpus);
    visit("gpus", self.visible_gpus);
    visit("step_gpus", self.step_gpus);
    visit("taken", self.taken_injections);
  }
};

struct TaskReply {
  static constexpr const char* kKind = "orders";

  std::string cpu_mask;  // empty to stay put
  int preferred_numa = -1;
  std::uint32_t sources = 0;
  std::vector<std::string> variables;  // NAME=VALUE
  std::vector<std::string> notices;    // for the task's standard error

  static void each_field(auto& self, auto visit) {
    visit("mask", self.cpu_mask);
    visit("numa", self.preferred_numa);
    visit("sources", self.sources);
    visit("variable", self.variables);
    visit("notice", self.notices);
  }
};

// What the kernel made of the reply.
struct TaskBound {
  static constexpr const char* kKind = "bound";

  std::string cpu_mask;
  int cpu_error = 0, memory_error = 0;

  static void each_field(auto& self, auto visit) {
    visit("mask", self.cpu_mask);
    visit("cpu_error", self.cpu_error);
    visit("memory_error", self.memory_error);
  }
};

std::string mask_bytes(const cpu_set_t& mask);
cpu_set_t mask_from_bytes(const std::string& bytes);

// Asks the agent for reply, binds the calling process and sets the preload. If no answer comes
// within a few seconds, it changes nothing and gives false.
bool join_step(const ipc::Channel& agent, int task, const TaskEnvironment& environment);

// Undoes the set-up of an enclosing profiled step, such as the batch script's.
void leave_enclosing_step(const TaskEnvironment& environment);

// `was_told_to_stop` is for a task that may have turned the signal into an exit code, as mpirun
// does.
void report_task_exit(const ipc::Channel& agent, int task, int wait_status,
                      bool was_told_to_stop = false);

}  // namespace rankscope::step
