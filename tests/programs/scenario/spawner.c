// spawner WAY COMMAND: runs `sh -c COMMAND` through that function of libc's, in an environment that
// has only a preload of the user's own.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char** words) {
  if (count != 3) return 2;
  char* const command = words[2];
  char* const arguments[] = {"sh", "-c", command, NULL};
  static char* own[] = {"LD_PRELOAD=libm.so.6", "PATH=/usr/bin:/bin", NULL};
  environ = own;
  pid_t child = 0;
#define IS(name) (strcmp(words[1], name) == 0)
  if (IS("execl")) execl("/bin/sh", "sh", "-c", command, NULL);
  if (IS("execle")) execle("/bin/sh", "sh", "-c", command, NULL, own);
  if (IS("execlp")) execlp("sh", "sh", "-c", command, NULL);
  if (IS("execv")) execv("/bin/sh", arguments);
  if (IS("execve")) execve("/bin/sh", arguments, own);
  if (IS("execveat")) execveat(AT_FDCWD, "/bin/sh", arguments, own, 0);
  if (IS("execvp")) execvp("sh", arguments);
  if (IS("execvpe")) execvpe("sh", arguments, own);
  if (IS("fexecve")) fexecve(open("/bin/sh", O_RDONLY), arguments, own);
  if (IS("posix_spawn")) posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, own);
  if (IS("posix_spawnp")) posix_spawnp(&child, "sh", NULL, NULL, arguments, own);
  if (IS("system")) return WEXITSTATUS(system(command));
  if (IS("popen")) return WEXITSTATUS(pclose(popen(command, "w")));
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child ? WEXITSTATUS(status) : 127;
}
