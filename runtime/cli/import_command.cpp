#include <unistd.h>

#include "runtime/cli/command.hpp"
#include "runtime/options/values.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {
namespace {

struct ImportOptions {
  std::vector<std::string> files, comm_kernels;
  std::optional<std::string> output;
};

int become_importer(const ImportOptions& given) {
  std::vector<std::string> words = {os::private_file("rankscope-import"),
                                    given.output.value_or("imported.h5"),
                                    os::joined(given.comm_kernels, ",")};
  if (words[1].empty()) throw std::runtime_error("--output cannot be empty");
  if (access(words[0].c_str(), F_OK) != 0)
    throw std::runtime_error("a staged copy of rankscope cannot import: use an installed one");
  words.insert(words.end(), given.files.begin(), given.files.end());
  execv(words[0].c_str(), os::c_strings(words).data());
  os::throw_errno("cannot run " + words[0]);
}

}  // namespace

void add_import(CLI::App& parent) {
  auto [app, given] = add_command(
      parent, "import", "Join PyTorch or Nsight Systems traces into one profile", become_importer);
  app.add_option("FILE", given.files,
                 "A PyTorch trace or flight-recorder dump, an Nsight Systems SQLite export, or a "
                 "folder or archive of them")
      ->required()
      ->take_all();
  add_text(app, "-o,--output", given.output, "Where to write (default: imported.h5)")
      ->type_name("FILE");
  add_parsed(app, "--comm-kernels", given.comm_kernels, options::parse_patterns,
             "Count kernels whose names hold one of these as communication")
      ->type_name("TEXT,...");
}

}  // namespace rankscope::cli
