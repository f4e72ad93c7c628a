// Programs that ignore LD_PRELOAD: those that are static, or setuid.
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/self.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::exec {
namespace {

bool is_static(int fd) {
  Elf64_Ehdr header{};
  if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return false;
  }
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    const auto offset = static_cast<off_t>(header.e_phoff + index * sizeof(segment));
    if (pread(fd, &segment, sizeof(segment), offset) <= 0 || segment.p_type == PT_INTERP) {
      return false;
    }
  }
  return true;
}

bool ignores_preload(const char* path) {
  // The loader is static but does preload, and ldconfig is only ever asked where libraries are.
  const char* name = strrchr(path, '/') != nullptr ? strrchr(path, '/') + 1 : path;
  if (strncmp(name, "ld-", 3) == 0 || strcmp(name, "ld.so") == 0 ||
      strstr(name, "ldconfig") == name) {
    return false;
  }
  // glibc has had a function stat() only since 2.33.
  struct stat file {};
  if (syscall(SYS_newfstatat, AT_FDCWD, path, &file, 0) != 0 || !S_ISREG(file.st_mode))
    return false;
  if (((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
      ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid())) {
    return true;
  }
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  const bool result = fd >= 0 && is_static(fd);
  if (fd >= 0) close(fd);
  return result;
}

bool find_in_path(const char* file, Path& found) {
  const char* folders = value_in(environ, "PATH");
  if (folders == nullptr) folders = "/bin:/usr/bin";
  for (;; ++folders) {
    const std::size_t length = strcspn(folders, ":");
    snprintf(found.data(), found.size(), "%.*s%s%s", static_cast<int>(length), folders,
             length > 0 ? "/" : "", file);
    if (access(found.data(), X_OK) == 0) return true;
    if (*(folders += length) == '\0') return false;
  }
}

}  // namespace

void check_program(const char* file, bool searches_path, char* const* environment) {
  const ErrnoGuard guard;
  Path found;
  if (searches_path && strchr(file, '/') == nullptr) {
    if (!find_in_path(file, found)) return;
    file = found.data();
  }
  if (!ignores_preload(file)) return;
  const Path link = rank_path(wire::kUnrecordedPrefix, environment);
  unlink(link.data());
  [[maybe_unused]] const int failed = symlink(file, link.data());
}

}  // namespace rankscope::recorder::exec
