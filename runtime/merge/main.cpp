// rankscope-writer: one process of the merge. The agents start it, and so does `rankscope merge`.
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdlib>

#include "runtime/merge/merge.hpp"
#include "runtime/merge/output.hpp"

namespace rankscope::merge {
namespace {

char unfinished_file[PATH_MAX];

void remove_unfinished_and_die(int signal) {
  unlink(unfinished_file);
  std::signal(signal, SIG_DFL);
  raise(signal);
}

std::string clean_up(const std::string& cause) {
  const std::string reason = why_unwritable(unfinished_file);
  unlink(unfinished_file);
  return reason.empty() ? cause : fmt::format("cannot write {}: {}", unfinished_file, reason);
}

void configure_open_mpi() {
  // OMPIO sets up a shared file pointer, which HDF5 never uses, in files beside the output, and
  // hangs if the disk is full. So ROMIO goes first. OMPIO cannot open a file with no component.
  setenv("OMPI_MCA_io_ompio_priority", "1", 0);
  setenv("OMPI_MCA_sharedfp", "sm", 0);
  // Alone, it needs neither a daemon nor a network.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  if (getenv("PMIX_RANK") != nullptr || getenv("PMI_RANK") != nullptr) return;
  setenv("OMPI_MCA_pml", "ob1", 1);
  setenv("OMPI_MCA_btl", "self", 1);
}

// Under a launcher that Open MPI cannot hear, each process would merge everything alone.
void check_world(const WriterGroup& group, const Request& request) {
  if (request.expected_writers == 0 || request.expected_writers == group.size()) return;
  throw std::runtime_error(fmt::format("{} writers were started, but MPI joined {} of them",
                                       request.expected_writers, group.size()));
}

int run(int count, char** words) {
  // A full disk, a size limit and a reader that left must be errors that can be cleaned up after.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  // Left to adapt, the allocator keeps one stage's large buffers all through the next.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  configure_open_mpi();
  MPI_Init(nullptr, nullptr);
  Console console;
  Request request;
  // An agent hears only its own node's writers, and reports the first that exits.
  WriterGroup group({clean_up, [&](const std::string& message, bool mine) {
                       if (mine || request.partition) console.report_failure(message);
                     }});
  group.together([&] {
    request = parse_request(count, words);
    console.connect(request.agent_fd, group.leads());
    check_world(group, request);
  });

  try {
    merge(group, console, request, [](const std::string& path) {
      path.copy(unfinished_file, sizeof unfinished_file - 1);
      for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
        if (std::signal(signal, remove_unfinished_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
      }
    });
  } catch (const std::exception& error) {
    group.abort(error.what());
  }
  MPI_Finalize();
  return 0;
}

}  // namespace
}  // namespace rankscope::merge

int main(int count, char** words) { return rankscope::merge::run(count, words); }
