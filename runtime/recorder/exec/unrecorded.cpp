// Programs that cannot be recorded: those that are static or setuid, or that use musl.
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

enum class Loading { kPreloads, kIgnoresPreload, kFailsOnPreload };

Loading loading_of(int fd) {
  Elf64_Ehdr header{};
  if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return Loading::kPreloads;
  }
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    const auto offset = static_cast<off_t>(header.e_phoff + index * sizeof(segment));
    if (pread(fd, &segment, sizeof(segment), offset) <= 0) return Loading::kPreloads;
    if (segment.p_type != PT_INTERP) continue;
    char loader[256] = "";
    const bool is_musl =
        pread(fd, loader, sizeof(loader) - 1, static_cast<off_t>(segment.p_offset)) > 0 &&
        strstr(loader, "/ld-musl") != nullptr;
    return is_musl ? Loading::kFailsOnPreload : Loading::kPreloads;
  }
  return Loading::kIgnoresPreload;
}

Loading loading_of(const char* path) {
  // The loader is static but does preload, and ldconfig is only ever asked where libraries are.
  const char* name = file_name(path);
  if (strncmp(name, "ld-", 3) == 0 || strcmp(name, "ld.so") == 0 ||
      strstr(name, "ldconfig") == name) {
    return Loading::kPreloads;
  }
  // glibc has had a function stat() only since 2.33.
  struct stat file {};
  if (syscall(SYS_newfstatat, AT_FDCWD, path, &file, 0) != 0 || !S_ISREG(file.st_mode))
    return Loading::kPreloads;
  if (((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
      ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid())) {
    return Loading::kIgnoresPreload;
  }
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return Loading::kPreloads;
  const Loading loading = loading_of(fd);
  close(fd);
  return loading;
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

Path mark_unrecorded(const char* prefix, const char* program, char* const* environment) {
  const Path link = rank_path(prefix, environment);
  unlink(link.data());
  [[maybe_unused]] const int failed = symlink(program, link.data());
  return link;
}

bool check_program(const char* file, bool searches_path, char* const* environment) {
  const ErrnoGuard guard;
  note_if_cut_off(environment);
  if (access(recorder_path(), R_OK) != 0) {
    mark_unrecorded(wire::kContainedPrefix, program_invocation_short_name, environment);
    return false;
  }
  Path found;
  if (searches_path && strchr(file, '/') == nullptr) {
    if (!find_in_path(file, found)) return true;
    file = found.data();
  }
  const Loading loading = loading_of(file);
  if (loading != Loading::kPreloads) {
    mark_unrecorded(
        is_container_launcher(file_name(file)) ? wire::kContainedPrefix : wire::kUnrecordedPrefix,
        file, environment);
  }
  return loading != Loading::kFailsOnPreload;
}

}  // namespace rankscope::recorder::exec
