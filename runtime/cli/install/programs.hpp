// Asking other programs about this machine, for `stage` and `doctor`.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace rankscope::cli {

struct Finished {
  bool ok = false;
  std::string output;  // standard output and error together
};

Finished run_program(const std::vector<std::string>& command);

// The dynamic loader that started this process.
std::filesystem::path dynamic_loader();

// Every library that a program or library needs, by the name that it is asked for. Throws, with the
// loader's words, if one is missing.
std::map<std::string, std::filesystem::path> needed_libraries(const std::filesystem::path& file);

// Whether a tree was made by `rankscope stage`.
bool is_staged(const std::filesystem::path& root);

}  // namespace rankscope::cli
