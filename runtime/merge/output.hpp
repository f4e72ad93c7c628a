// The profile's path never holds half a file, and never loses an old one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace rankscope::merge {

// Makes missing folders and an empty temporary file, or throws.
void prepare_output(const std::filesystem::path& output, const std::filesystem::path& temporary,
                    int writers, std::int64_t events);

// Why the file cannot grow, or nothing if it can. MPI-IO does not pass on the system's reason.
std::string why_unwritable(const std::filesystem::path& temporary);

void sync_file(const std::filesystem::path& temporary);

// Renames the temporary file. A file already there becomes NAME.1.h5, NAME.2.h5, ...
void publish(const std::filesystem::path& temporary, const std::filesystem::path& output);

}  // namespace rankscope::merge
