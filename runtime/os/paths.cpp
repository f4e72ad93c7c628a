#include "runtime/os/paths.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "runtime/os/text.hpp"

namespace rankscope::os {

namespace {

std::filesystem::path find_root() {
  Dl_info object{};
  const bool in_library = dladdr(reinterpret_cast<void*>(&install_root), &object) != 0 &&
                          std::string_view(object.dli_fname).ends_with(".so");
  const auto folder =
      std::filesystem::canonical(in_library ? object.dli_fname : "/proc/self/exe").parent_path();
  return folder.filename() == "bin" ? folder.parent_path() : folder.parent_path().parent_path();
}

}  // namespace

// Found once, since a task may since have entered a container.
std::filesystem::path install_root() {
  static const auto* const root = new std::filesystem::path(find_root());  // for exit handlers too
  return *root;
}

std::filesystem::path private_file(std::string_view name) {
  return install_root() / "lib" / "rankscope" / name;
}

bool is_program(const std::string& word) {
  if (word.starts_with('-')) return false;
  const char* search_path = std::getenv("PATH");
  const std::string folders = std::string(".:") + (search_path == nullptr ? "" : search_path);
  return std::ranges::any_of(split(folders, ':'), [&](std::string_view folder) {
    const auto path = std::filesystem::path(folder) / word;
    std::error_code unreadable;
    return is_regular_file(path, unreadable) && access(path.c_str(), X_OK) == 0;
  });
}

bool is_mpirun(const std::filesystem::path& program) {
  const std::string name = program.filename();
  return name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" ||
         name == "prterun";
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace rankscope::os
