// mpi_cases CASE: small MPI programs whose profiles are known exactly.
#include "tests/programs/mpi/cases.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

int rank, size;

enum { kThreads = 3, kRounds = 100 };

static void* exchange(void* argument) {
  MPI_Comm comm = *(MPI_Comm*)argument;
  for (int round = 0; round < kRounds; ++round) {
    int in = -1;
    MPI_Request requests[2];
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, round % 3, comm, &requests[0]);
    MPI_Isend(&round, 1, MPI_INT, rank, round % 3, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(in == round);
  }
  return NULL;
}

static void threads(void) {
  MPI_Comm comms[kThreads];
  pthread_t ids[kThreads];
  for (int at = 0; at < kThreads; ++at) MPI_Comm_dup(MPI_COMM_WORLD, &comms[at]);
  for (int at = 0; at < kThreads; ++at) pthread_create(&ids[at], NULL, exchange, &comms[at]);
  for (int at = 0; at < kThreads; ++at) pthread_join(ids[at], NULL);
}

static void polls(void) {
  int value = 0;
  int flag = 0;
  MPI_Request request;
  MPI_Irecv(&value, 1, MPI_INT, rank, 1, MPI_COMM_WORLD, &request);
  for (int poll = 0; poll < 20000; ++poll) {
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    MPI_Iprobe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
  }
  MPI_Ssend(&rank, 1, MPI_INT, rank, 1, MPI_COMM_WORLD);
  MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
  CHECK(flag);
  for (int poll = 0; poll < 7; ++poll) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
}

// More requests than one record, or the stack, has room for.
static void many_requests(void) {
  enum { kCount = 1500 };
  static MPI_Request requests[2 * kCount];
  static int values[kCount];
  for (int at = 0; at < kCount; ++at) {
    MPI_Recv_init(&values[at], 1, MPI_INT, rank, at % 7, MPI_COMM_WORLD, &requests[at]);
    MPI_Send_init(&rank, 1, MPI_INT, rank, at % 7, MPI_COMM_WORLD, &requests[kCount + at]);
  }
  MPI_Startall(2 * kCount, requests);
  MPI_Waitall(2 * kCount, requests, MPI_STATUSES_IGNORE);
  for (int at = 0; at < 2 * kCount; ++at) MPI_Request_free(&requests[at]);
}

jmp_buf escape;
void leave_by_longjmp(MPI_Comm* comm, int* code, ...) {
  (void)comm;
  (void)code;
  longjmp(escape, 1);
}

static int class_of(int code) {
  int result = 0;
  MPI_Error_class(code, &result);
  return result;
}

// Prints what the program can see of failing calls, which must not depend on profiling.
static void errors(void) {
  int values[2] = {0};
  MPI_Comm comm;
  MPI_Request request;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  printf("%d\n", class_of(MPI_Send(values, 1, MPI_DATATYPE_NULL, 0, 0, comm)));
  printf("%d\n", class_of(MPI_Send(values, 1, MPI_INT, size, 0, comm)));
  printf("%d\n", class_of(MPI_Bcast(values, -1, MPI_INT, 0, comm)));
  printf("%d\n",
         class_of(MPI_Alltoallv(values, NULL, NULL, MPI_INT, NULL, NULL, NULL, MPI_INT, comm)));

  MPI_Isend(values, 2, MPI_INT, rank, 4, comm, &request);
  int in = 0;
  printf("%d\n", class_of(MPI_Recv(&in, 1, MPI_INT, rank, 4, comm, MPI_STATUS_IGNORE)));
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  MPI_Status status;
  errno = EDOM;
  MPI_Sendrecv(values, 1, MPI_INT, rank, 4, &in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
               &status);
  printf("%d %d %d\n", errno, status.MPI_SOURCE, status.MPI_TAG);

  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(leave_by_longjmp, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  if (setjmp(escape) == 0) MPI_Ssend(values, 1, MPI_INT, size, 0, comm);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void die(int signal_number) {
  (void)signal_number;
  raise(SIGKILL);
}

static void deadlock(void) {
  int value = 0;
  MPI_Request request;
  MPI_Barrier(MPI_COMM_WORLD);
  signal(SIGALRM, die);
  alarm(1);
  if (rank == 0) {
    MPI_Recv(&value, 1, MPI_INT, 1, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else {
    MPI_Irecv(&value, 1, MPI_INT, 0, 6, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

static void aborts(void) { MPI_Abort(MPI_COMM_WORLD, 7); }

// Three messages to itself, of which the capture holds the second's receive and all of the third.
static void pcontrol(void) {
  char bytes[3] = {0};
  char in[3];
  MPI_Request requests[3];
  MPI_Isend(bytes, 1, MPI_CHAR, rank, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Recv(in, 3, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Isend(bytes, 2, MPI_CHAR, rank, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Pcontrol(1);
  MPI_Recv(in, 3, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Isend(bytes, 3, MPI_CHAR, rank, 0, MPI_COMM_WORLD, &requests[2]);
  MPI_Recv(in, 3, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Pcontrol(0);
  MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

// What MPI 4 added, on one rank.
static void newer_calls(void) {
#if MPI_VERSION >= 4
  int out[4] = {0};
  int in[4] = {0};
  MPI_Request requests[2];
  MPI_Allreduce_init(out, in, 3, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
  for (int round = 0; round < 2; ++round) {
    MPI_Start(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&requests[0]);
  MPI_Bcast_c(out, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Isendrecv(out, 2, MPI_INT, 0, 1, in, 4, MPI_INT, 0, 1, MPI_COMM_WORLD, &requests[0]);
  MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  MPI_Irecv_c(in, 4, MPI_INT, 0, 1, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend_c(out, 4, MPI_INT, 0, 1, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
#endif
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {{"matching", matching},
               {"collectives", collectives},
               {"communicators", communicators},
               {"windows_and_files", windows_and_files},
               {"threads", threads},
               {"threads_free_types", threads_free_types},
               {"threads_share_a_frame", threads_share_a_frame},
               {"truncations", truncations},
               {"deeper_after_escape", deeper_after_escape},
               {"polls", polls},
               {"many_requests", many_requests},
               {"errors", errors},
               {"deadlock", deadlock},
               {"abort", aborts},
               {"newer_calls", newer_calls},
               {"pcontrol", pcontrol}};
  CHECK(argc == 2);
  const int wanted = strncmp(argv[1], "threads", 7) == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  CHECK(provided >= wanted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (size_t at = 0; at < sizeof(cases) / sizeof(cases[0]); ++at) {
    if (strcmp(argv[1], cases[at].name) == 0) {
      cases[at].run();
      return MPI_Finalize();
    }
  }
  return 2;
}
