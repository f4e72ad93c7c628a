// An MPI program that plays a script: each argument is an action, in order, and "R@ACTION" is for
// rank R alone.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

static int rank;
static int size;

static void allreduce(long count) {
  for (long round = 0; round < count; ++round) {
    int sum = 0;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sum != size * (size - 1) / 2) MPI_Abort(MPI_COMM_WORLD, 99);
  }
}

// Sizes vary, so that the events do not compress to nothing.
static void flood(long count) {
  static char buffer[1 << 16];
  for (long call = 0; call < count; ++call) {
    MPI_Send(buffer, (int)(random() % sizeof(buffer)), MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
  }
}

// Each step is a range that holds one exchange round the ring, tagged with the step's number.
static void steps(long count, long pause_ms) {
  static int tag;
  for (long step = 0; step < count; ++step, ++tag) {
    int received = 0;
    nvtxRangePushA("step");
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, tag, &received, 1, MPI_INT,
                 (rank + size - 1) % size, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    nvtxRangePop();
    usleep(pause_ms * 1000);
  }
}

// Each round has many calls, some work and a collective.
static void rounds(long count, long work_ms) {
  for (long round = 0; round < count; ++round) {
    flood(200);
    nvtxRangePushA("work");
    usleep(work_ms * 1000);
    nvtxRangePop();
    allreduce(1);
  }
}

static void receive_for_ever(void) {
  int nothing = 0;
  MPI_Recv(&nothing, 1, MPI_INT, (rank + 1) % size, 42, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// Writes over the start of this thread's mapped events, as a stray pointer would.
static void scribble(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[512]; fgets(line, sizeof(line), maps) != NULL;) {
    const char* name = strrchr(line, '/');
    if (strstr(line, "rankscope-chunks") == NULL || name[1] != 't') continue;
    unsigned char* ring = (unsigned char*)strtoul(line, NULL, 16);
    for (int offset = 0; offset < 65536; ++offset) ring[offset] = (unsigned char)random();
  }
  fclose(maps);
}

static void act(const char* action) {
  const char* equals = strchr(action, '=');
  const char* value = equals == NULL ? "" : equals + 1;
  char* rest = NULL;
  const long number = strtol(value, &rest, 10);
#define IS(name) (strncmp(action, name, strlen(name)) == 0)
  if (IS("allreduce=")) allreduce(number);
  if (IS("flood=")) flood(number);
  if (IS("steps=")) steps(number, *rest == ',' ? strtol(rest + 1, NULL, 10) : 0);
  if (IS("rounds=")) rounds(number, strtol(rest + 1, NULL, 10));
  if (IS("sleep=")) usleep(number * 1000);
  if (IS("say=")) printf("%s\n", value);
  while (IS("await=") && access(value, F_OK) != 0) usleep(10000);
  if (IS("push=")) nvtxRangePushA(value);
  if (IS("pcontrol=")) MPI_Pcontrol((int)number);
  if (IS("receive")) receive_for_ever();
  if (IS("scribble")) scribble();
  if (IS("abort=")) MPI_Abort(MPI_COMM_WORLD, (int)number);
  if (IS("raise=")) raise((int)number);
  if (IS("_exit=")) _exit((int)number);
  if (IS("exit=")) exit((int)number);
}

int main(int count, char** arguments) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int index = 1; index < count; ++index) {
    char* action = NULL;
    const long only = strtol(arguments[index], &action, 10);
    if (*action != '@') act(arguments[index]);
    if (*action == '@' && only == rank) act(action + 1);
  }
  MPI_Finalize();
  return 0;
}
