// Carries the recorder into the programs that a process starts, whatever environment it gives them.
// All of it may run in the child of vfork(), so nothing here allocates or takes a lock.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::exec {

// Notes what this process was started with. The others need it to have been called.
void remember_environment();
const char* recorder_path();

const char* file_name(const char* path);
// Copies a list such as LD_PRELOAD's, and gives the copy's end.
char* copy_without_recorder(char* to, const char* list);

// What an environment lacks for the recorder to follow. It lacks nothing if it belongs to another
// run, or if it opts out with an empty RANKSCOPE_SESSION. Where the recorder could not be loaded,
// the amendment is to take it out.
class Amendments {
 public:
  explicit Amendments(char* const* environment);

  void leave_recorder_out();

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] bool is_profiled() const { return is_profiled_; }

  // Builds the amended environment in `memory`, which has bytes(). Its first count() entries are
  // the amended ones.
  [[nodiscard]] std::size_t bytes() const;
  char** apply(void* memory) const;

 private:
  struct Variable {
    const char *name, *users_value, *our_value;  // ours is null to take the recorder out
  };

  void add(const char* name, const char* our_value, const char* sign_of_ours);

  char* const* environment_;
  std::array<Variable, 5> variables_{};
  std::size_t count_ = 0;
  bool is_profiled_ = false;
};

// Tells the agent if the program is one that cannot be recorded. Gives false if the preload would
// even keep it from starting.
bool check_program(const char* file, bool searches_path, char* const* environment);
// Leaves the link that tells it, and gives that link's path.
Path mark_unrecorded(const char* prefix, const char* program, char* const* environment);

bool is_container_launcher(const char* name);
// In a container's launcher, and in the first program inside, this starts the program again with
// another environment. Only for a constructor.
void follow_into_container(char** arguments);

// In Slurm's task prolog, whose output changes the task's environment after the plugin has set it,
// this forks. The parent passes that output on, adds the recorder again, and exits.
bool relay_if_task_prolog();

}  // namespace rankscope::recorder::exec
