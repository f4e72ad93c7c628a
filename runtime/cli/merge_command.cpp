#include <unistd.h>

#include <cstdlib>

#include "runtime/cli/command.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {
namespace {

// Open MPI refuses to start in a Slurm step without MPI support, and starts only once in a step
// with it, such as an interactive shell. A merge that is alone anyway is hidden from Slurm.
void leave_a_step_of_one() {
  const char* const tasks = getenv("SLURM_STEP_NUM_TASKS");
  const bool has_peers = (getenv("PMIX_RANK") != nullptr || getenv("PMI_RANK") != nullptr) &&
                         (tasks == nullptr || std::string_view(tasks) != "1");
  if (has_peers || getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return;
  for (const std::string& variable : os::words_of(environ)) {
    if (variable.starts_with("SLURM_") || variable.starts_with("PMI"))
      unsetenv(os::split_assignment(variable).first.c_str());
  }
}

struct MergeOptions {
  std::vector<std::string> parts;
  std::optional<std::string> output;
};

// Becomes the writer, so that a launcher around this command launches the writers themselves.
int become_writer(const MergeOptions& given) {
  std::vector<std::string> words = {os::private_file("rankscope-writer")};
  if (given.output) words.insert(words.end(), {"--output", *given.output});
  words.emplace_back("--");
  words.insert(words.end(), given.parts.begin(), given.parts.end());
  leave_a_step_of_one();
  execv(words[0].c_str(), os::c_strings(words).data());
  os::throw_errno("cannot run " + words[0]);
}

}  // namespace

void add_merge(CLI::App& parent) {
  auto [app, given] = add_command(
      parent, "merge",
      "Finish a profile from the parts that a run saved; alone or under a launcher", become_writer);
  app.add_option("PARTS", given.parts, "OUTPUT.parts, or the folders of single nodes")
      ->required()
      ->take_all();
  add_text(app, "-o,--output", given.output, "Where to write (default: where the run would have)")
      ->type_name("FILE");
}

}  // namespace rankscope::cli
