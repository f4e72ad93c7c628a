// What the two programs call. It leaves out CLI11, which is slow to compile.
#pragma once

#include <span>
#include <string>

namespace rankscope::cli {

int run_command_line(std::span<char*> words);

// Writes the man pages, the shell completion and the manual's vocabulary below `share`.
void describe(const char* share);
std::string vocabulary_page();
std::string notes_section();

}  // namespace rankscope::cli
