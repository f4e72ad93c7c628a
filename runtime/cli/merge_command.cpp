#include <unistd.h>

#include "runtime/cli/command.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"

namespace rankscope::cli {
namespace {

// Becomes the writer, so that a launcher around this command launches the writers themselves.
int merge(const Arguments& arguments) {
  std::vector<std::string> words = {os::private_file("rankscope-writer"), "--by-hand"};
  if (const auto output = arguments.get("--output"))
    words.insert(words.end(), {"--output", *output});
  for (const std::string& place : arguments.all("PARTS")) {
    words.insert(words.end(), {"--parts", place});
  }
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t at = 0; at < words.size(); ++at) pointers[at] = words[at].data();
  execv(pointers[0], pointers.data());
  os::throw_errno("cannot run " + words[0]);
}

const Registration kMerge({
    .name = "merge",
    .summary = "Finish a profile from the parts that a run saved; alone or under a launcher",
    .parameters = {{.name = "PARTS",
                    .help = "OUTPUT.parts, or the folders of single nodes",
                    .arity = Arity::kMany,
                    .required = true},
                   {.name = "--output",
                    .help = "Where to write (default: where the run would have)",
                    .value_name = "FILE",
                    .short_name = "-o"}},
    .run = merge,
});

}  // namespace
}  // namespace rankscope::cli
