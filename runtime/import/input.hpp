// Bytes from a file, or from inside an archive, with any compression undone.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>

namespace rankscope::importing {

// The file is sound, but not of a kind that can be imported.
struct OtherKind : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Gives how many bytes it put there, and 0 at the end. Throws if the data is damaged.
using Read = std::function<std::size_t(char* buffer, std::size_t bytes)>;

struct Input {
  std::string name;            // for messages; a member is ARCHIVE/MEMBER
  std::filesystem::path path;  // empty unless the file on disk holds just these bytes
  bool is_member = false;
  std::string start;  // its first bytes, which `read` gives too
  Read read;
};

// Calls `use` with the file's contents, or with each member's. `advance` hears of the bytes read
// from disk.
void for_each_input(const std::filesystem::path& path, const std::function<void(Input&)>& use,
                    const std::function<void(std::size_t)>& advance);

}  // namespace rankscope::importing
