// Cases in which something goes wrong around an MPI call, or in another thread.
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/mpi/cases.h"

// Each way to complete a wildcard receive that is too short, and then an ordinary one. The nth send
// has n + 1 integers.
void truncations(void) {
  enum { kWays = 4 };
  int values[16] = {0};
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  for (int nth = 1; rank == 0 && nth <= kWays + 1; ++nth) {
    MPI_Send(values, nth + 1, MPI_INT, 1, 7, MPI_COMM_WORLD);
  }
  for (int way = 0; rank == 1 && way < kWays; ++way) {
    MPI_Request request;
    MPI_Status status;
    int done = 0;
    int index = 0;
    MPI_Irecv(values, 1, MPI_INT, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, &request);
    if (way == 0) CHECK(MPI_Wait(&request, &status) != MPI_SUCCESS);
    if (way == 1) CHECK(MPI_Waitany(1, &request, &index, &status) != MPI_SUCCESS);
    if (way == 2) CHECK(MPI_Waitall(1, &request, &status) != MPI_SUCCESS);
    if (way == 3) CHECK(MPI_Waitsome(1, &request, &done, &index, &status) != MPI_SUCCESS);
  }
  if (rank == 1) MPI_Recv(values, 16, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void call_from_deeper(void) {
  char filler[1024];
  memset(filler, 1, sizeof(filler));
  for (int round = 0; round < 10; ++round) MPI_Bcast(filler, 1, MPI_CHAR, 0, MPI_COMM_WORLD);
}

void deeper_after_escape(void) {
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(leave_by_longjmp, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  if (setjmp(escape) == 0) MPI_Ssend(&rank, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
  call_from_deeper();
}

static void* free_types_then_receive(void* unused) {
  enum { kTypes = 600 };
  static MPI_Datatype types[kTypes];
  static double in[1000];
  MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int at = 0; at < kTypes; ++at) MPI_Type_contiguous(3, MPI_INT, &types[at]);
  for (int at = 0; at < kTypes; ++at) MPI_Type_free(&types[at]);
  MPI_Recv(in, 1000, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return unused;
}

void threads_free_types(void) {
  static double out[1000];
  pthread_t other;
  pthread_create(&other, NULL, free_types_then_receive, NULL);
  MPI_Ssend(out, 1000, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
  pthread_join(other, NULL);
}

struct Tally {
  atomic_long count;
  atomic_int stop;
};
static atomic_long true_count;

static void* tally_up(void* argument) {
  for (struct Tally* tally = argument; !tally->stop; ++true_count) ++tally->count;
  return NULL;
}

// Another thread counts in this function's frame, where further arguments would lie, while it makes
// the first call of several functions.
void threads_share_a_frame(void) {
  static pthread_t other;
  struct Tally tally = {0, 0};
  pthread_create(&other, NULL, tally_up, &tally);
  while (true_count == 0) usleep(1000);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &size, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  MPI_Scan(MPI_IN_PLACE, &size, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  tally.stop = 1;
  pthread_join(other, NULL);
  CHECK(tally.count == true_count);
}
