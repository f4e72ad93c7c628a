#include "runtime/merge/output.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "runtime/merge/file_system.hpp"
#include "runtime/os/file.hpp"

namespace rankscope::merge {
namespace {

namespace fs = std::filesystem;

bool create_new(const fs::path& path) {
  return static_cast<bool>(
      os::UniqueFd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)));
}

// False if something is at `to`.
bool rename_unless_taken(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  // NFS and Lustre lack that flag but have links, and a few file systems have neither.
  if (errno != EEXIST && link(from.c_str(), to.c_str()) == 0) {
    unlink(from.c_str());
    return true;
  }
  if (errno == EEXIST || fs::exists(fs::symlink_status(to))) return false;
  if (rename(from.c_str(), to.c_str()) != 0) os::throw_errno("cannot write " + to.string());
  return true;
}

// The new name is claimed first, so that two runs cannot pick the same one.
void set_aside(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path aside = path;
    aside.replace_extension(std::to_string(number) + path.extension().string());
    if (!create_new(aside)) {
      if (errno == EEXIST) continue;
      os::throw_errno("cannot keep the earlier profile as " + aside.string());
    }
    if (rename(path.c_str(), aside.c_str()) == 0) return;
    const int error = errno;
    unlink(aside.c_str());
    if (error == ENOENT) return;  // Another run has set it aside.
    errno = error;
    os::throw_errno("cannot keep the earlier profile as " + aside.string());
  }
}

}  // namespace

void prepare_output(const fs::path& output, const fs::path& temporary, int writers,
                    std::int64_t events) {
  std::error_code error;
  const fs::file_status status = fs::status(output, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw std::runtime_error("cannot write " + output.string() + ": it is not a regular file");
  }
  fs::create_directories(output.parent_path(), error);
  if (error) throw std::system_error(error, "cannot make " + output.parent_path().string());
  unlink(temporary.c_str());
  if (create_striped(temporary, writers, events)) return;
  unlink(temporary.c_str());
  if (!create_new(temporary)) os::throw_errno("cannot write " + output.string());
}

std::string why_unwritable(const fs::path& temporary) {
  const os::UniqueFd file = os::open_file(temporary, O_WRONLY | O_APPEND);
  if (!file || os::write_all(file.get(), std::string(1 << 20, '\0'))) return "";
  return std::generic_category().message(errno);
}

void sync_file(const fs::path& temporary) {
  const os::UniqueFd file = os::open_file(temporary, O_RDONLY);
  if (!file || (fsync(file.get()) != 0 && errno != EINVAL)) {
    os::throw_errno("cannot write " + temporary.string());
  }
}

void publish(const fs::path& temporary, const fs::path& output) {
  while (!rename_unless_taken(temporary, output)) set_aside(output);
  // The spools are deleted next, so the new name must last too, where folders can be synced.
  const os::UniqueFd folder = os::open_file(output.parent_path(), O_RDONLY | O_DIRECTORY);
  if (folder) fsync(folder.get());
}

}  // namespace rankscope::merge
