// Touches some pages, then prints the kernel's view of this task in one line:
//   TASK CPUS_ALLOWED THE_PAGES'_LINE_OF_NUMA_MAPS
// "wait" then stays until it is killed. "squeeze" runs three threads on its first CPU for a while.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kBytes = 8 << 20, kLine = 1024, kThreads = 3 };

static void read_line(const char* path, const char* prefix, char* rest) {
  char line[kLine];
  FILE* file = fopen(path, "r");
  while (file != NULL && fgets(line, sizeof line, file) != NULL) {
    if (strncmp(line, prefix, strlen(prefix)) == 0) sscanf(line + strlen(prefix), " %[^\n]", rest);
  }
  if (file != NULL) fclose(file);
}

static void* rest(void* unused) {
  sleep(1);
  return unused;
}

static void squeeze(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  pthread_t threads[kThreads];
  for (int index = 0; index < kThreads; ++index) pthread_create(&threads[index], NULL, rest, NULL);
  for (int index = 0; index < kThreads; ++index) pthread_join(threads[index], NULL);
}

int main(int argc, char** argv) {
  // Shared, so that the kernel does not join it with a neighbouring mapping.
  char* pages = mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return 1;
  memset(pages, 1, kBytes);

  char address[32];
  char cpus[kLine] = "";
  char memory[kLine] = "unknown";
  snprintf(address, sizeof address, "%lx ", (unsigned long)pages);
  read_line("/proc/self/status", "Cpus_allowed_list:", cpus);
  read_line("/proc/self/numa_maps", address, memory);
  const char* task = getenv("SLURM_PROCID");
  if (task == NULL) task = getenv("OMPI_COMM_WORLD_RANK");
  printf("%s %s %s\n", task == NULL ? "0" : task, cpus, memory);
  fflush(stdout);

  if (argc > 1 && strcmp(argv[1], "squeeze") == 0) squeeze();
  if (argc > 1 && strcmp(argv[1], "wait") == 0) pause();
  return 0;
}
