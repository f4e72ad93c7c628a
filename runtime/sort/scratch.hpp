#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/spool/file.hpp"

namespace rankscope::sort {

// Disk space for what does not fit in memory. It moves on to the next folder when one fails.
class Scratch {
 public:
  struct Piece {
    std::int64_t offset = 0;
    std::uint32_t bytes = 0, file = 0;
  };

  explicit Scratch(std::vector<std::filesystem::path> folders) : folders_(std::move(folders)) {}

  Piece put(std::string_view bytes);
  [[nodiscard]] std::string get(const Piece& piece) const;

 private:
  static constexpr std::int64_t kMaxUncheckedBytes = 4 << 20;

  void move_on();

  std::int64_t unchecked_bytes_ = 0;  // how much more may be written before asking for space
  std::vector<std::filesystem::path> folders_;  // those that have not failed
  std::vector<spool::File> files_;
  std::int64_t end_ = -1;  // of the last file, if that is in the first folder
};

}  // namespace rankscope::sort
