// Reading the small text files of /proc and /sys, again and again.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/os/file.hpp"

namespace rankscope::sampling {

// How much of the limit is in use, from 0 to 1, given a descriptor that was just opened. Files are
// kept open only up to a half, since spools, sockets and writers need theirs.
double descriptor_pressure(int newest_descriptor);

// Opening costs more than reading, so the file stays open while descriptors are plentiful.
class KernelFile {
 public:
  // A `kList` comes a page at a time, and is read until its end. A `kRecord` comes in one piece.
  enum class Shape : std::uint8_t { kRecord, kList };

  explicit KernelFile(std::string path, Shape shape = Shape::kRecord)
      : path_(std::move(path)), shape_(shape) {}

  // The text lasts until this thread's next read of any KernelFile.
  std::optional<std::string_view> read();
  std::optional<std::int64_t> read_number();
  std::string read_line();  // empty if it cannot be read

 private:
  std::string path_;
  Shape shape_;
  os::UniqueFd kept_;
};

// Sorted; empty if the folder cannot be read.
std::vector<std::filesystem::path> list_paths(const std::filesystem::path& folder);
std::vector<int> list_threads(int pid);

// Each takes its result off the front of `text`.
std::string_view take_line(std::string_view& text);
std::string_view take_word(std::string_view& text);
std::optional<std::int64_t> take_number(std::string_view& text, int base = 10);
void skip_words(std::string_view& text, int count);

std::optional<std::int64_t> number_after(std::string_view text, std::string_view label);

}  // namespace rankscope::sampling
