#pragma once

#include <unistd.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rankscope::os {

// Throws "WHAT: the text of errno".
[[noreturn]] void throw_errno(const std::string& what);

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~UniqueFd() { reset(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) {
    if (fd_ >= 0) close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

// A shared, writable mapping of the start of a file. Empty if the file is shorter than `bytes`.
class Mapping {
 public:
  Mapping() = default;
  Mapping(int fd, std::size_t bytes);
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  explicit operator bool() const { return data_ != nullptr; }
  template <typename Contents>
  [[nodiscard]] Contents* as() const {
    return static_cast<Contents*>(data_);
  }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

// Close-on-exec, and private to the user if it is made. Empty on failure, with errno set.
UniqueFd open_file(const std::filesystem::path& path, int flags);

std::string read_all(int fd);
std::optional<std::string> read_file(const std::filesystem::path& path);
bool write_all(int fd, std::string_view text);

// A reader sees all of the text or none of it. The file is private to the user.
bool publish_file(const std::filesystem::path& path, std::string_view text);

// Makes a new file with the same mode, and syncs it. False on failure, with errno set: the standard
// library reports a full disk as an input/output error.
bool copy_file(const std::filesystem::path& from, const std::filesystem::path& to);

// The names in a folder; none if it cannot be read. Listing also refreshes NFS's cache of names.
std::vector<std::string> list_folder(const std::filesystem::path& folder);

// Makes a folder for this user alone, or accepts one that already is. Throws otherwise.
void make_private_folder(const std::filesystem::path& folder);

// The same on a shared file system, which may force a mode or show another owner.
void make_own_folder(const std::filesystem::path& folder);

void remove_tree(const std::filesystem::path& path);

// Hexadecimal, from the kernel's random source.
std::string random_token(std::size_t bytes);

}  // namespace rankscope::os
