#include "runtime/os/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace rankscope::os {

void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

Mapping::Mapping(int fd, std::size_t bytes) : bytes_(bytes) {
  struct stat file {};
  if (fstat(fd, &file) != 0 || static_cast<std::size_t>(file.st_size) < bytes) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data != MAP_FAILED) data_ = data;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

UniqueFd open_file(const std::filesystem::path& path, int flags) {
  return UniqueFd(open(path.c_str(), flags | O_CLOEXEC, 0600));
}

std::string read_all(int fd) {
  std::string text;
  std::array<char, 8192> buffer;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count <= 0) return text;
    text.append(buffer.data(), count);
  }
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const UniqueFd file = open_file(path, O_RDONLY);
  if (!file) return std::nullopt;
  return read_all(file.get());
}

bool write_all(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, text.data(), text.size()));
    if (count <= 0) return false;
    text.remove_prefix(count);
  }
  return true;
}

bool publish_file(const std::filesystem::path& path, std::string_view text) {
  const auto draft = path.parent_path() / ("." + path.filename().string());
  UniqueFd file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (file && write_all(file.get(), text) && close(file.release()) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0) {
    return true;
  }
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  return false;
}

bool copy_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  const UniqueFd source = open_file(from, O_RDONLY);
  struct stat status {};
  if (!source || fstat(source.get(), &status) != 0) return false;
  const UniqueFd copy(
      open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, status.st_mode & 0777));
  if (!copy) return false;
  std::string buffer(1 << 20, '\0');
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(source.get(), buffer.data(), buffer.size()));
    if (count <= 0) return count == 0 && fsync(copy.get()) == 0;
    if (!write_all(copy.get(), std::string_view(buffer).substr(0, count))) return false;
  }
}

std::vector<std::string> list_folder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return names;
  while (const dirent* entry = readdir(listing)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(listing);
  return names;
}

void make_private_folder(const std::filesystem::path& folder) {
  if (mkdir(folder.c_str(), 0700) == 0) return;
  if (errno != EEXIST) throw_errno("cannot make " + folder.string());
  struct stat found {};
  if (lstat(folder.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) || found.st_uid != geteuid() ||
      (found.st_mode & 077) != 0) {
    throw std::runtime_error(folder.string() + " exists and is not a private folder of this user");
  }
}

void make_own_folder(const std::filesystem::path& folder) {
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
    throw_errno("cannot make " + folder.string());
  }
  const UniqueFd opened = open_file(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  struct stat found {};
  const bool is_shown_as_own = fstat(opened.get(), &found) == 0 && found.st_uid == geteuid();
  // Only its owner may change the mode, whatever name the server gives. That also trims an ACL.
  const bool may_change = (is_shown_as_own || geteuid() != 0) && fchmod(opened.get(), 0700) == 0;
  if (!is_shown_as_own && !may_change) {
    throw std::runtime_error(folder.string() + " exists and is not a folder of this user");
  }
}

void remove_tree(const std::filesystem::path& path) {
  // Another process may be adding or removing files meanwhile.
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (!error) return;
  }
}

std::string random_token(std::size_t bytes) {
  std::vector<unsigned char> random(bytes);
  if (getrandom(random.data(), bytes, 0) != static_cast<ssize_t>(bytes)) throw_errno("getrandom");
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string token;
  for (const unsigned char byte : random) token += {kDigits[byte >> 4], kDigits[byte & 15]};
  return token;
}

}  // namespace rankscope::os
