#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/self.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::recorder::exec {
namespace {

// Slurm leaves SLURM_SCRIPT_CONTEXT set for the task as well. Only the prolog has the task for its
// parent while that is still slurmstepd.
bool is_task_prolog() {
  const char* context = getenv("SLURM_SCRIPT_CONTEXT");
  const char* task = getenv("SLURM_TASK_PID");
  if (context == nullptr || strcmp(context, "prolog_task") != 0 || task == nullptr ||
      take_number(task) != getppid()) {
    return false;
  }
  char path[32];
  char name[32] = "";
  snprintf(path, sizeof(path), "/proc/%d/comm", getppid());
  read_into(path, name, sizeof(name) - 1);
  return strcmp(name, "slurmstepd\n") == 0;
}

char* trim(char* text) {
  constexpr const char* kBlanks = " \t\r\n";
  char* end = text + strlen(text);
  while (end > text && strchr(kBlanks, end[-1]) != nullptr) *--end = '\0';
  return text + strspn(text, kBlanks);
}

// Does to this process what slurmstepd will do to the task.
void obey(char* line) {
  line = trim(line);
  if (strncmp(line, "unset ", 6) == 0) unsetenv(trim(line + 6));
  char* equals = strchr(line, '=');
  if (strncmp(line, "export ", 7) != 0 || equals == nullptr) return;
  *equals = '\0';
  setenv(trim(line + 7), equals + 1, 1);
}

[[noreturn]] void relay(int prologs_output, pid_t prolog) {
  FILE* lines = fdopen(prologs_output, "r");
  char* line = nullptr;
  for (std::size_t room = 0; lines != nullptr && getline(&line, &room, lines) > 0; obey(line)) {
    printf("%s%s", line, strchr(line, '\n') != nullptr ? "" : "\n");
  }
  const Amendments amendments(environ);
  if (void* memory = malloc(amendments.bytes())) {
    char** amended = amendments.apply(memory);
    for (std::size_t index = 0; index < amendments.count(); ++index) {
      printf("export %s\n", amended[index]);
    }
  }
  fflush(stdout);
  int status = 0;
  waitpid(prolog, &status, 0);
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

}  // namespace

bool relay_if_task_prolog() {
  int ends[2];
  if (!is_task_prolog() || pipe2(ends, O_CLOEXEC) != 0) return false;
  const pid_t prolog = fork();
  if (prolog == 0) dup2(ends[1], STDOUT_FILENO);
  close(ends[1]);
  if (prolog > 0) relay(ends[0], prolog);
  close(ends[0]);
  // The prolog is no part of the application, and neither is what it starts.
  if (char* session = getenv(wire::kSessionVariable)) *session = '\0';
  return true;
}

}  // namespace rankscope::recorder::exec
