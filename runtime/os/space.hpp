#pragma once

#include <cstdint>
#include <filesystem>

namespace rankscope::os {

// A file system, as far as a profiler may think of using it. One that lives in memory counts as no
// more than an eighth of the machine's.
struct Space {
  std::int64_t size_bytes = 0;
  std::int64_t spare_bytes = 0;  // free, less a floor that is left to others; may be negative
  bool is_memory = false;
};

// Ample if the folder cannot be asked, so that the write itself gives the error.
Space space_of(const std::filesystem::path& folder);

}  // namespace rankscope::os
