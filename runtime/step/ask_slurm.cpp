#include "runtime/step/ask_slurm.hpp"

#include <fcntl.h>

#include <array>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::step {

std::string ask_slurm(std::vector<std::string> question) {
  const std::filesystem::path program = os::private_file("rankscope-job-state");
  std::array<int, 2> ends{};
  if (access(program.c_str(), X_OK) != 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  const os::UniqueFd answer(ends[0]);
  os::UniqueFd theirs(ends[1]);
  question.insert(question.begin(), program);
  const pid_t child = os::spawn({question, os::words_of(environ), {{theirs.get(), STDOUT_FILENO}}});
  theirs.reset();
  std::string text = os::read_all(answer.get());
  os::wait_for(child);
  return text;
}

}  // namespace rankscope::step
