// What the output's file system means for the way that it is written.
#pragma once

#include <cstdint>
#include <filesystem>

namespace rankscope::merge {

// Whether this process may write the file side by side with others. NFS's caches can undo another
// client's writes, so only types that are known to be coherent count. MPI-IO also needs locks.
bool may_share_writes(const std::filesystem::path& file);

// On Lustre, makes a large file with a stripe for each writer. False if it made none.
bool create_striped(const std::filesystem::path& file, int writers, std::int64_t events);

}  // namespace rankscope::merge
