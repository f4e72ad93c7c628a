// A stand-in for pyxis with enroot. With --container-image=FOLDER, its task_init takes the image's
// variables and moves the task into user and mount namespaces whose root is that folder, with the
// host's /proc, /sys, /dev and /usr, and the working folder.
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

SPANK_PLUGIN(pyxis, 1)

static char image[PATH_MAX];

static int take_image(int index, const char* argument, int remote) {
  (void)index, (void)remote;
  snprintf(image, sizeof(image), "%s", argument);
  return 0;
}

int slurm_spank_init(spank_t handle, int count, char** arguments) {
  (void)count, (void)arguments;
  struct spank_option option = {"container-image", "FOLDER", "The image", 1, 0, take_image};
  spank_option_register(handle, &option);
  return 0;
}

static int write_own(const char* file, unsigned id) {
  const int fd = open(file, O_WRONLY);
  const int written = strstr(file, "map") ? dprintf(fd, "%u %u 1", id, id) : dprintf(fd, "deny");
  close(fd);
  return written > 0 ? 0 : -1;
}

static int bind_from_host(const char* from, const char* to) {
  return mount(from, to, NULL, MS_BIND | MS_REC, NULL);
}

int slurm_spank_task_init(spank_t handle, int count, char** arguments) {
  (void)count, (void)arguments;
  char work[PATH_MAX];
  const unsigned user = getuid();
  const unsigned group = getgid();
  if (image[0] == '\0') return 0;
  if (getcwd(work, sizeof(work)) == NULL || prctl(PR_SET_DUMPABLE, 1) ||
      unshare(CLONE_NEWUSER | CLONE_NEWNS) || write_own("/proc/self/setgroups", 0) ||
      write_own("/proc/self/uid_map", user) || write_own("/proc/self/gid_map", group) ||
      bind_from_host(image, image) || chdir(image) || bind_from_host("/proc", "proc") ||
      bind_from_host("/sys", "sys") || bind_from_host("/dev", "dev") ||
      bind_from_host("/usr", "usr") || bind_from_host("/etc", "etc") ||
      bind_from_host("/run", "run") || bind_from_host(work, "job") ||
      mount("tmpfs", "tmp", "tmpfs", 0, NULL) || syscall(SYS_pivot_root, ".", ".") ||
      umount2(".", MNT_DETACH) || chdir("/job")) {
    slurm_error("simulated pyxis: %m");
    return -1;
  }
  FILE* variables = fopen("/variables", "r");
  char name[64];
  char value[256];
  while (variables != NULL && fscanf(variables, " %63[^=]=%255s", name, value) == 2) {
    spank_setenv(handle, name, value, 1);
  }
  if (variables != NULL) fclose(variables);
  return 0;
}
