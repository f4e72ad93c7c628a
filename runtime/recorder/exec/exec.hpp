// Carries the recorder into the programs that a process starts, whatever environment it gives them.
// All of it may run in the child of vfork(), so nothing here allocates or takes a lock.
#pragma once

#include <array>
#include <cstddef>

namespace rankscope::recorder::exec {

// Notes what this process was started with. The others need it to have been called.
void remember_environment();

// What an environment lacks for the recorder to follow. It lacks nothing if it belongs to another
// run, or if it opts out with an empty RANKSCOPE_SESSION.
class Amendments {
 public:
  explicit Amendments(char* const* environment);

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] bool is_profiled() const { return is_profiled_; }

  // Builds the amended environment in `memory`, which has bytes(). Its first count() entries are
  // the amended ones.
  [[nodiscard]] std::size_t bytes() const;
  char** apply(void* memory) const;

 private:
  struct Variable {
    const char *name, *users_value, *our_value;
  };

  void add(const char* name, const char* our_value, const char* sign_of_ours);

  char* const* environment_;
  std::array<Variable, 5> variables_{};
  std::size_t count_ = 0;
  bool is_profiled_ = false;
};

// Tells the agent if the program is one that ignores LD_PRELOAD.
void check_program(const char* file, bool searches_path, char* const* environment);

// In Slurm's task prolog, whose output changes the task's environment after the plugin has set it,
// this forks. The parent passes that output on, adds the recorder again, and exits.
bool relay_if_task_prolog();

}  // namespace rankscope::recorder::exec
