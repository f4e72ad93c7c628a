// What a process can tell of itself.
#pragma once

#include "runtime/wire/layout.hpp"

namespace rankscope::recorder {

// Takes the digits off the front of `text`. Gives -1 if there are none, or too many.
int take_number(const char*& text);

// For any environment, even a null one.
const char* value_in(char* const* environment, const char* name);
std::size_t length_of(char* const* environment);
int launcher_rank(char* const* environment);
int worker_rank(char* const* environment);

// Gives the number of bytes read.
std::size_t read_into(const char* path, char* buffer, std::size_t bytes);

std::uint64_t pid_namespace();  // its inode, or 0

void describe_start(wire::ProcessPage& page);
void describe_exit(wire::ProcessPage& page);

}  // namespace rankscope::recorder
