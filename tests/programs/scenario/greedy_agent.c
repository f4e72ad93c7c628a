// Preloaded into agents. Once the file "greed" is in $GREEDY_FOLDER, the agent reaches for every
// CPU, GPU and process that it can get, reports there, and then takes memory until it is stopped.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_children(void) {
  enum { kEnough = 500 };
  pid_t children[kEnough];
  int count = 0;
  while (count < kEnough && (children[count] = (pid_t)syscall(SYS_fork)) > 0) ++count;
  while (count < kEnough && children[count] == 0) pause();
  for (int child = 0; child < count; ++child) {
    kill(children[child], SIGKILL);
    waitpid(children[child], NULL, 0);
  }
  return count;
}

static void* be_greedy(void* unused) {
  const int folder = open(getenv("GREEDY_FOLDER"), O_RDONLY);
  while (faccessat(folder, "greed", F_OK, 0) != 0) usleep(100000);
  const int report = openat(folder, "greed.txt", O_WRONLY | O_CREAT, 0644);
  cpu_set_t cpus;
  memset(&cpus, 0xff, sizeof(cpus));
  sched_setaffinity(0, sizeof(cpus), &cpus);
  sched_getaffinity(0, sizeof(cpus), &cpus);
  dprintf(report, "cpus %d\n", CPU_COUNT(&cpus));
  // These have no driver, so one that is allowed gives another error.
  dprintf(report, "gpu0 %d\n", open("/run/sandbox/gpu0", O_RDONLY) < 0 ? errno : 0);
  dprintf(report, "gpu1 %d\n", open("/run/sandbox/gpu1", O_RDONLY) < 0 ? errno : 0);
  dprintf(report, "children %d\n", count_children());
  for (int round = 0; round < 16; ++round) {
    (void)!mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
                -1, 0);
  }
  dprintf(report, "gibibytes 1\n");
  return unused;
}

// The supervisor's first child is the agent.
static void start_in_child(void) {
  static int is_started;
  pthread_t thread;
  if (is_started++ == 0) pthread_create(&thread, NULL, be_greedy, NULL);
}

__attribute__((constructor)) static void prepare(void) {
  if (strcmp(program_invocation_short_name, "rankscope-agent") == 0) {
    pthread_atfork(NULL, NULL, start_in_child);
  }
}
