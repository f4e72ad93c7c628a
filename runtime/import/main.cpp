// rankscope-import OUTPUT PATTERNS FILE...: what `rankscope import` becomes.
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>

#include "runtime/import/import.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

namespace fs = std::filesystem;

constexpr int kExitUnusable = 2;

// Beside the output, since /tmp is often memory.
struct ScratchFolder {
  explicit ScratchFolder(const fs::path& output)
      : path(fs::absolute(output).parent_path() / ".rankscope-import-XXXXXX") {
    if (mkdtemp(path.data()) == nullptr) os::throw_errno("cannot write " + output.string());
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() { os::remove_tree(path); }

  std::string path;
};

int write_profile(const Request& request) {
  // Open MPI must not take the writer for a task of the step that this command runs in.
  std::vector<std::string> environment = os::words_of(environ);
  std::erase_if(environment, [](const std::string& variable) {
    return variable.starts_with("SLURM_") || variable.starts_with("PMI") ||
           variable.starts_with("OMPI_COMM_");
  });
  const int status =
      os::wait_for(os::spawn({{os::private_file("rankscope-writer"), "--temporary-parts",
                               "--output", request.output, "--", request.scratch / "parts"},
                              environment,
                              {{STDERR_FILENO, STDERR_FILENO}}}));
  return status == 0 ? 0 : kExitUnusable;
}

int run(const std::vector<std::string>& words) {
  if (words.size() < 4) throw std::runtime_error("this program is started by `rankscope import`");
  Request request{.inputs = {words.begin() + 3, words.end()}, .output = words[1]};
  for (const std::string_view pattern : os::split(words[2], ','))
    request.comm_kernels.emplace_back(pattern);
  if (fs::is_directory(request.output)) request.output /= "imported.h5";
  for (const std::string& input : request.inputs) {
    if (std::error_code absent; fs::equivalent(input, request.output, absent))
      throw std::runtime_error(input + " is both an input and the output");
  }
  int status = kExitUnusable;
  os::with_progress("reading the traces", [&](const os::Progress& progress) {
    const ScratchFolder scratch(request.output);
    request.scratch = scratch.path;
    make_parts(request, progress);
    if (isatty(STDERR_FILENO) != 0) os::write_all(STDERR_FILENO, "\r\033[K");
    status = write_profile(request);
  });
  return status;
}

}  // namespace
}  // namespace rankscope::importing

int main(int /*count*/, char** words) {
  try {
    return rankscope::importing::run(rankscope::os::words_of(words));
  } catch (const std::exception& error) {
    rankscope::os::print_message(rankscope::os::printable(error.what()));
    return rankscope::importing::kExitUnusable;
  }
}
