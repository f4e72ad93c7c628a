#include "runtime/cli/install/programs.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <stdexcept>

#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::cli {

Finished run_program(const std::vector<std::string>& command) {
  std::string line = "exec </dev/null 2>&1";
  for (const std::string& word : command) line.append(" ").append(os::shell_quoted(word));
  FILE* pipe = popen(line.c_str(), "re");
  if (pipe == nullptr) os::throw_errno("cannot run " + command.front());
  std::string output = os::read_all(fileno(pipe));
  return {.ok = pclose(pipe) == 0, .output = std::move(output)};
}

std::filesystem::path dynamic_loader() {
  Dl_info loader{};
  if (dladdr(reinterpret_cast<void*>(_r_debug.r_brk), &loader) == 0) {
    throw std::runtime_error("cannot find the dynamic loader");
  }
  return loader.dli_fname;
}

std::map<std::string, std::filesystem::path> needed_libraries(const std::filesystem::path& file) {
  const Finished listing =
      run_program({"env", "-u", "LD_PRELOAD", dynamic_loader(), "--list", file});
  if (!listing.ok) throw std::runtime_error(std::string(os::trimmed(listing.output)));
  std::map<std::string, std::filesystem::path> libraries;
  for (const std::string_view line : os::split(listing.output, '\n')) {
    // "NAME => PATH (ADDRESS)"
    const std::size_t arrow = line.find(" => ");
    if (arrow == line.npos) continue;
    const std::string name(os::trimmed(line.substr(0, arrow)));
    if (!name.starts_with('/'))
      libraries[name] = line.substr(arrow + 4, line.rfind(" (") - arrow - 4);
  }
  return libraries;
}

bool is_staged(const std::filesystem::path& root) {
  return std::filesystem::exists(root / "entrypoint");
}

}  // namespace rankscope::cli
