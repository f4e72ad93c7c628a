#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/os/file.hpp"

namespace rankscope::spool {

// Stored bytes are not what any release would have written.
class Damaged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A regular file, read and written by offset. Failures are std::system_error, naming the path.
class File {
 public:
  static File open(const std::filesystem::path& path);
  static File create(const std::filesystem::path& path);     // private to the user; replaces
  static File scratch(const std::filesystem::path& folder);  // has no name, so it cannot be left

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::string read(std::int64_t offset, std::size_t count) const;  // short at the end
  void write(std::int64_t offset, std::string_view bytes) const;
  void reserve(std::int64_t bytes) const;
  void truncate(std::int64_t bytes) const;

 private:
  File(int descriptor, std::filesystem::path path, std::string_view operation);
  [[noreturn]] void fail(int error, std::string_view operation) const;

  os::UniqueFd descriptor_;
  std::filesystem::path path_;
};

// OUTPUT.tmp-KEY: where a run's profile is written, before it is renamed.
std::filesystem::path temporary_path(const std::filesystem::path& output, std::string_view key);

}  // namespace rankscope::spool
