#include "runtime/spool/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace rankscope::spool {

File::File(int descriptor, std::filesystem::path path, std::string_view operation)
    : descriptor_(descriptor), path_(std::move(path)) {
  if (!descriptor_) fail(errno, operation);
}

File File::open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, a FIFO in a part would hang its reader.
  return {::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path, "open"};
}

File File::create(const std::filesystem::path& path) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW;
  return {::open(path.c_str(), kFlags, 0600), path, "create"};
}

File File::scratch(const std::filesystem::path& folder) {
  std::string name = folder / ".rankscope-sort-XXXXXX";
  File file(mkostemp(name.data(), O_CLOEXEC), folder, "make a scratch file in");
  unlink(name.c_str());
  return file;
}

std::int64_t File::size() const {
  struct stat status {};
  if (fstat(descriptor_.get(), &status) != 0) fail(errno, "inspect");
  return status.st_size;
}

std::string File::read(std::int64_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  std::size_t done = 0;
  while (done < count) {
    const ssize_t got = pread(descriptor_.get(), bytes.data() + done, count - done, offset + done);
    if (got == 0) break;
    if (got > 0) done += got;
    if (got < 0 && errno != EINTR) fail(errno, "read");
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t put = pwrite(descriptor_.get(), bytes.data(), bytes.size(), offset);
    if (put < 0 && errno == EINTR) continue;
    if (put <= 0) fail(put == 0 ? ENOSPC : errno, "write");
    bytes.remove_prefix(put);
    offset += put;
  }
}

void File::reserve(std::int64_t bytes) const {
  if (const int error = posix_fallocate(descriptor_.get(), 0, bytes))
    fail(error, "reserve space for");
}

void File::truncate(std::int64_t bytes) const {
  if (ftruncate(descriptor_.get(), bytes) != 0) fail(errno, "truncate");
}

void File::fail(int error, std::string_view operation) const {
  throw std::system_error(error, std::generic_category(),
                          "cannot " + std::string(operation) + " " + path_.string());
}

std::filesystem::path temporary_path(const std::filesystem::path& output, std::string_view key) {
  std::string suffix = ".tmp-";
  for (const char letter : key) suffix += letter == '/' || letter == '\0' ? '_' : letter;
  return output.string() + suffix;
}

}  // namespace rankscope::spool
