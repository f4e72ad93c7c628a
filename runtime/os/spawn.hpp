#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

namespace rankscope::os {

// The form that exec takes. It points into `words`.
std::vector<char*> c_strings(const std::vector<std::string>& words);

struct Program {
  std::vector<std::string> arguments;  // the first is its path
  std::vector<std::string> environment;
  std::vector<std::pair<int, int>> descriptors;  // ours, and its number in the program
};

// Starts it with no signal blocked or ignored, and /dev/null for each standard stream that is not
// given. Safe among threads. Throws if it cannot be started.
pid_t spawn(const Program& program);

// Its wait status, or -1 if something else has reaped it.
int wait_for(pid_t child);

// "exited with status 3", "was killed by signal 9 (Killed)"
std::string describe_status(int wait_status);

}  // namespace rankscope::os
