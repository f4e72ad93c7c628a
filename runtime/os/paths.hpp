// Every part finds the others relative to itself, so that an installed tree can be moved.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace rankscope::os {

// The folder that holds bin/ and lib/rankscope/, for the program or library that calls this.
std::filesystem::path install_root();

// A file in lib/rankscope/.
std::filesystem::path private_file(std::string_view name);

// Whether a word of a command line names an executable file, here or on PATH.
bool is_program(const std::string& word);

bool is_mpirun(const std::filesystem::path& program);  // or another name of its

std::string host_name();

}  // namespace rankscope::os
