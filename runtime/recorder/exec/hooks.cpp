// Every function of libc's that starts a program. They do not call each other through their public
// names, so each needs a hook of its own.
#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/self.hpp"

namespace rankscope::recorder::exec {
namespace {

enum Next { kExecve, kExecvpe, kExecveat, kFexecve, kSpawn, kSpawnp, kPopen, kSystem, kNextCount };
constexpr const char* kNextNames[kNextCount] = {
    "execve", "execvpe", "execveat", "fexecve", "posix_spawn", "posix_spawnp", "popen", "system"};
std::atomic<void*> next_functions[kNextCount];

// The constructor finds them all, since the loader's lock may be held in a forked child.
template <typename Function>
Function* next(Next which) {
  if (next_functions[which] == nullptr) {
    next_functions[which] = mpi::find_symbol(RTLD_NEXT, kNextNames[which]);
  }
  return reinterpret_cast<Function*>(next_functions[which].load());
}

[[gnu::constructor]] void find_next_functions() {
  for (int which = 0; which < kNextCount; ++which) next<void()>(static_cast<Next>(which));
}

// Calls `use` with that much memory, or with nullptr. A thread's stack may be small.
auto with_memory(std::size_t bytes, auto use) {
  constexpr std::size_t kMaxStackBytes = 8192;
  if (bytes <= kMaxStackBytes) return use(alloca(bytes));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return use(nullptr);
  const auto result = use(memory);
  munmap(memory, bytes);
  return result;
}

// Calls `start` with the environment, amended if need be.
int follow(const char* file, bool searches_path, char* const* environment, auto start) {
  const int saved_errno = errno;
  Amendments amendments(environment);
  if (amendments.is_profiled() && file != nullptr &&
      !check_program(file, searches_path, environment)) {
    amendments.leave_recorder_out();
  }
  errno = saved_errno;
  if (amendments.count() == 0) return start(environment);
  return with_memory(amendments.bytes(), [&](void* memory) {
    return start(memory != nullptr ? amendments.apply(memory) : environment);
  });
}

int replace_image(Next which, const char* file, char* const* arguments, char* const* environment) {
  return follow(file, which == kExecvpe, environment, [&](char* const* amended) {
    return next<decltype(execve)>(which)(file, arguments, amended);
  });
}

int replace_image(Next which, const char* file, const char* first, va_list rest,
                  bool has_environment) {
  std::size_t count = 1;
  va_list counted;
  va_copy(counted, rest);
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (std::size_t index = 1; index < count; ++index) arguments[index] = va_arg(rest, char*);
  return replace_image(which, file, arguments, has_environment ? va_arg(rest, char**) : environ);
}

char* append_quoted(char* end, const char* word) {
  *end++ = '\'';
  for (; *word != '\0'; ++word) {
    if (*word == '\'') end = stpcpy(end, "'\\'");
    *end++ = *word;
  }
  return stpcpy(end, "' ");
}

// system() and popen() take no environment, so the shell is given a command that amends its own.
auto follow_shell(const char* command, auto start) {
  const Amendments amendments(environ);
  if (command == nullptr || amendments.count() == 0) return start(command);
  constexpr char kShell[] = "; exec /bin/sh -c ";
  constexpr std::size_t kQuotedGrowth = 4;
  const std::size_t bytes = amendments.bytes();
  return with_memory(bytes + kQuotedGrowth * (bytes + strlen(command) + sizeof(kShell)),
                     [&](void* memory) {
                       if (memory == nullptr) return start(command);
                       char** amended = amendments.apply(memory);
                       char* const script = static_cast<char*>(memory) + bytes;
                       char* end = stpcpy(script, "export ");
                       for (std::size_t index = 0; index < amendments.count(); ++index) {
                         end = append_quoted(end, amended[index]);
                       }
                       stpcpy(append_quoted(stpcpy(end, kShell), command), "sh");
                       return start(script);
                     });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int execve(const char* path, char* const arguments[], char* const environment[]) noexcept {
  return replace_image(kExecve, path, arguments, environment);
}

int execvpe(const char* file, char* const arguments[], char* const environment[]) noexcept {
  return replace_image(kExecvpe, file, arguments, environment);
}

int execv(const char* path, char* const arguments[]) noexcept {
  return replace_image(kExecve, path, arguments, environ);
}

int execvp(const char* file, char* const arguments[]) noexcept {
  return replace_image(kExecvpe, file, arguments, environ);
}

#define RANKSCOPE_EXEC_LIST(name, which, has_environment)                        \
  int name(const char* file, const char* first, ...) noexcept {                  \
    va_list rest;                                                                \
    va_start(rest, first);                                                       \
    const int result = replace_image(which, file, first, rest, has_environment); \
    va_end(rest);                                                                \
    return result;                                                               \
  }
RANKSCOPE_EXEC_LIST(execl, kExecve, false)
RANKSCOPE_EXEC_LIST(execle, kExecve, true)
RANKSCOPE_EXEC_LIST(execlp, kExecvpe, false)

int fexecve(int fd, char* const arguments[], char* const environment[]) noexcept {
  char path[32];
  snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
  return follow(path, false, environment, [&](char* const* amended) {
    return next<decltype(fexecve)>(kFexecve)(fd, arguments, amended);
  });
}

int execveat(int folder, const char* path, char* const arguments[], char* const environment[],
             int flags) noexcept {
  return follow(path[0] == '/' ? path : nullptr, false, environment, [&](char* const* amended) {
    const auto function = next<decltype(execveat)>(kExecveat);
    if (function == nullptr) errno = ENOSYS;  // before glibc 2.34
    return function != nullptr ? function(folder, path, arguments, amended, flags) : -1;
  });
}

#define RANKSCOPE_SPAWN(name, which)                                                            \
  int name(pid_t* child, const char* file, const posix_spawn_file_actions_t* actions,           \
           const posix_spawnattr_t* attributes, char* const arguments[],                        \
           char* const environment[]) {                                                         \
    return follow(file, (which) == kSpawnp, environment, [&](char* const* amended) {            \
      return next<decltype(name)>(which)(child, file, actions, attributes, arguments, amended); \
    });                                                                                         \
  }
RANKSCOPE_SPAWN(posix_spawn, kSpawn)
RANKSCOPE_SPAWN(posix_spawnp, kSpawnp)

int system(const char* command) { return follow_shell(command, next<int(const char*)>(kSystem)); }

FILE* popen(const char* command, const char* mode) {
  return follow_shell(command, [&](const char* script) {
    return next<FILE*(const char*, const char*)>(kPopen)(script, mode);
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace rankscope::recorder::exec
