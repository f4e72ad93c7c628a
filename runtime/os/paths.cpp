#include "runtime/os/paths.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <climits>

namespace rankscope::os {

std::filesystem::path install_root() {
  Dl_info object{};
  const bool in_library = dladdr(reinterpret_cast<void*>(&install_root), &object) != 0 &&
                          std::string_view(object.dli_fname).ends_with(".so");
  const auto folder =
      std::filesystem::canonical(in_library ? object.dli_fname : "/proc/self/exe").parent_path();
  return folder.filename() == "bin" ? folder.parent_path() : folder.parent_path().parent_path();
}

std::filesystem::path private_file(std::string_view name) {
  return install_root() / "lib" / "rankscope" / name;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace rankscope::os
