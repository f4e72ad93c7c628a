// rankscope-writer: one process of the merge. The agents start it, and so does `rankscope merge`.
#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <span>

#include "runtime/merge/merge.hpp"
#include "runtime/merge/output.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::merge {
namespace {

constexpr const char* kUsage =
    "usage: rankscope-writer [--output FILE] [--shown-as TEXT] [--memory BYTES] "
    "[--expect-writers N] [--by-hand] (--part DIR [--partition I/N] | --parts DIR...)";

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

template <typename Integer>
Integer number(std::string_view text, Integer least, std::string_view option) {
  const auto value = os::to_integer<Integer>(text);
  if (value && *value >= least) return *value;
  throw std::invalid_argument(fmt::format("{} cannot take '{}'; {}", option, text, kUsage));
}

Partition parse_partition(const std::string& folder, std::string_view text) {
  const std::size_t slash = std::min(text.find('/'), text.size());
  const int index = number(text.substr(0, slash), 0, "--partition");
  const int count = number(text.substr(std::min(slash + 1, text.size())), 1, "--partition");
  if (index >= count) throw std::invalid_argument("--partition counts from 0: I must be below N");
  return equal_partition(folder, index, count);
}

Request parse(std::span<char*> words) {
  Request request;
  std::string part;
  std::string partition = "0/1";
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string_view option = words[at];
    const auto value = [&]() -> std::string {
      if (++at < words.size()) return words[at];
      throw std::invalid_argument(fmt::format("{} needs a value; {}", option, kUsage));
    };
    if (option == "--output") {
      request.output = value();
    } else if (option == "--shown-as") {
      request.shown_as = value();
    } else if (option == "--memory") {
      request.memory = number<std::int64_t>(value(), 1, option);
    } else if (option == "--expect-writers") {
      request.expected_writers = number(value(), 1, option);
    } else if (option == "--by-hand") {
      request.by_hand = true;
    } else if (option == "--part") {
      part = value();
    } else if (option == "--partition") {
      partition = value();
    } else if (option == "--parts") {
      do {
        request.places.push_back(value());
      } while (at + 1 < words.size() && !std::string_view(words[at + 1]).starts_with("--"));
    } else {
      throw std::invalid_argument(fmt::format("unknown option {}; {}", option, kUsage));
    }
  }
  if (part.empty() == request.places.empty()) throw std::invalid_argument(kUsage);
  if (!part.empty()) request.partition = parse_partition(part, partition);
  return request;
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

int run(std::span<char*> words) {
  // A full disk, a size limit and a reader that left must be errors that can be cleaned up after.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  // Left to adapt, the allocator keeps one stage's large buffers all through the next.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  configure_open_mpi();
  MPI_Init(nullptr, nullptr);
  Console console(Console::Audience::kNobody);
  Request request;
  // An agent hears only its own node's writers, and reports the first that exits.
  WriterGroup group({clean_up, [&](const std::string& message, bool mine) {
                       if (mine || request.partition) console.error(message);
                     }});
  group.together([&] {
    request = parse(words);
    check_world(group, request);
  });
  if (group.leads()) {
    console = Console(request.by_hand ? Console::Audience::kPerson : Console::Audience::kAgent);
  }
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

int main(int count, char** words) {
  return rankscope::merge::run(std::span(words, count).subspan(1));
}
