// planted_inside SCENE: ten steps with one planted fault. The tests find lines by their comments.
#include <fcntl.h>
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char* scene;
static int rank, size;

static int is(const char* name) { return strcmp(scene, name) == 0; }

static double own_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

__attribute__((always_inline)) static inline void churn(void) {
  for (volatile int count = 0; count < 50000; count = count + 1) continue;  // churn
}

__attribute__((noinline)) static void compute(double milliseconds) {
  for (const double end = own_milliseconds() + milliseconds; own_milliseconds() < end;)
    churn();  // compute
}

__attribute__((noinline)) void save_state(void) {
  usleep(120000);  // tail call
}

__attribute__((noinline)) static void never_converge(volatile const int* done) {
  while (!*done) continue;  // spin
}

static void threaded(void) {
#pragma omp parallel num_threads(2)  // region
  {
    const int second = omp_get_thread_num();
    if (is("uneven")) compute(second ? 80 : 2);
    if (is("serial")) compute(2);
    if (is("even")) compute(40);
    if (is("in-turn")) {
      compute(second ? 0 : 30);
#pragma omp barrier
      compute(second ? 30 : 0);
    }
    if (is("tasks")) {
#pragma omp single
      for (int task = 0; task < 8; ++task) {
#pragma omp task
        compute(10);
      }
    }
  }
}

static void use_files(int step) {
  static char block[8 << 20];
  if (is("one-writer") && rank == 0) {
    const int file = open("state.dat", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (int part = 0; part < 8; ++part) (void)!write(file, block, sizeof block);  // write
    close(file);
  }
  if (is("small-writes")) {
    const int file = open(rank == 0 ? "log-0" : "log-1", O_WRONLY | O_CREAT, 0600);
    for (int line = 0; line < 20000; ++line) (void)!write(file, block, 8);
    close(file);
  }
  for (int index = 0; is("same-files") && index < 5000; ++index) {
    char name[32];
    snprintf(name, sizeof name, "modules/%d", index % 250);
    const int file = open(name, O_RDONLY);
    (void)!read(file, block, 4096);
    close(file);
  }
  // These two take 6 s.
  for (int part = 0; is("long-checkpoint") && rank == 0 && step == 5 && part < 60; ++part) {
    const int file = open("state.dat", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    (void)!write(file, block, 65536);
    close(file);
    usleep(100000);
  }
  for (int part = 0; is("long-serial") && rank == 0 && step == 5 && part < 14; ++part) {
    compute(150);
    for (const double end = own_milliseconds() + 150; own_milliseconds() < end;)
      for (volatile int count = 0; count < 50000; count = count + 1) continue;
  }
  if (is("stuck-read") && rank == 1 && step == 5)
    (void)!read(open("pipe", O_RDWR), block, 1);  // read
}

int main(int count, char** words) {
  int provided = 0;
  MPI_Init_thread(&count, &words, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  scene = words[1];
  for (int step = 0; step < 10; ++step) {
    double sum = 0;
    if (is("serial")) compute(80);
    if (is("uneven") || is("serial") || is("even") || is("in-turn") || is("tasks")) threaded();
    if (step == 5) puts("half way");
    fflush(stdout);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);  // first reduction
    if (is("blocked") && rank == 0) {
      compute(30);
      save_state();
    }
    if (is("busy") && rank == 1) compute(120);
    if (is("spin") && rank == 1 && step == 5) never_converge(&(int){0});
    if (is("deadlock") && rank == 1 && step == 5)
      MPI_Recv(&sum, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);  // receive
    use_files(step);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);  // second reduction
  }
  MPI_Finalize();
  return 0;
}
