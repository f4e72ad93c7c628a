// many_ranks COUNT SECONDS: starts COUNT ranks as mpirun would, and says "ready". Each has two
// sleeping threads, as an MPI rank does, and a main thread that runs between any two samples.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void* sleep_for_ever(void* unused) {
  pause();
  return unused;
}

static int be_rank(long seconds) {
  pthread_t thread;
  for (int helper = 0; helper < 2; ++helper) {
    if (pthread_create(&thread, NULL, sleep_for_ever, NULL) != 0) return 1;
  }
  for (long nap = 0; nap < 4 * seconds; ++nap) usleep(250000);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const long count = strtol(argv[1], NULL, 10);
  if (count == 0) return be_rank(strtol(argv[2], NULL, 10));
  for (long rank = 0; rank < count; ++rank) {
    if (fork() != 0) continue;
    char number[24];
    snprintf(number, sizeof number, "%ld", rank);
    setenv("OMPI_COMM_WORLD_RANK", number, 1);
    execl(argv[0], argv[0], "0", argv[2], NULL);
    _exit(127);
  }
  puts("ready");
  fflush(stdout);
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status != 0;
  return failed;
}
