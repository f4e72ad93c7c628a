// planted_script SCRIPT...: each rank follows the script of its number. A script is a list of
// words:
//
//   NAME=MS             sleeps in a range of that name; with no name, in none
//   [NAME  ]            opens and closes a range
//   send:R ssend:R recv:R probe:R   R is a rank or "any", and may have a tag: 2/7
//   isend:R issend:R irecv:R iallreduce ibarrier pallreduce   leave a request
//   wait spin nap status            complete the newest request: by MPI_Wait, by a loop of
//   MPI_Test,
//                                   the same with sleeps, and by MPI_Request_get_status
//   peek:R              one MPI_Iprobe
//   compute:MS          keeps the CPU busy
//   reply               sends to the source of the last receive
//   waitall barrier allreduce bcast split:COLOUR
//   { ... } join        runs the words between the braces in a new thread; waits for all of those
//   spawn               starts two ranks, which follow the last two scripts
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "phase.h"

enum { kMostRequests = 64, kMostThreads = 8 };

typedef struct {
  MPI_Comm comm;
  MPI_Request requests[kMostRequests], persistent;
  MPI_Status status;
  pthread_t threads[kMostThreads];
  int request_count, thread_count, sent, received[kMostRequests];
} State;

static char** arguments;
static MPI_Comm other_world = MPI_COMM_NULL;

static int is(const char* word, const char* verb) {
  return strcspn(word, ":") == strlen(verb) && strncmp(word, verb, strlen(verb)) == 0;
}

static int complete(State* state, const char* word) {
  MPI_Request* newest = &state->requests[state->request_count - 1];
  int done = 0;
  if (is(word, "spin") || is(word, "nap")) {
    while (MPI_Test(newest, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done) {
      if (is(word, "nap")) usleep(1000);
    }
  } else if (is(word, "status") || is(word, "wait")) {
    while (is(word, "status") && !done) MPI_Request_get_status(*newest, &done, MPI_STATUS_IGNORE);
    MPI_Wait(newest, MPI_STATUS_IGNORE);
  } else {
    return 0;
  }
  --state->request_count;
  return 1;
}

static int post(State* state, const char* word, int peer, int tag) {
  MPI_Request* request = &state->requests[state->request_count];
  int* received = &state->received[state->request_count];
  if (is(word, "isend")) {
    MPI_Isend(&state->sent, 1, MPI_INT, peer, tag, state->comm, request);
  } else if (is(word, "issend")) {
    MPI_Issend(&state->sent, 1, MPI_INT, peer, tag, state->comm, request);
  } else if (is(word, "irecv")) {
    MPI_Irecv(received, 1, MPI_INT, peer, tag, state->comm, request);
  } else if (is(word, "iallreduce")) {
    MPI_Iallreduce(&state->sent, received, 1, MPI_INT, MPI_SUM, state->comm, request);
  } else if (is(word, "ibarrier")) {
    MPI_Ibarrier(state->comm, request);
#if MPI_VERSION >= 4
  } else if (is(word, "pallreduce")) {
    if (state->persistent == MPI_REQUEST_NULL) {
      MPI_Allreduce_init(&state->sent, received, 1, MPI_INT, MPI_SUM, state->comm, MPI_INFO_NULL,
                         &state->persistent);
    }
    *request = state->persistent;
    MPI_Start(request);
#endif
  } else {
    return 0;
  }
  ++state->request_count;
  return 1;
}

static void communicate(State* state, const char* word) {
  const char* after = strchr(word, ':') != NULL ? strchr(word, ':') + 1 : "0";
  const int peer = strncmp(after, "any", 3) == 0 ? MPI_ANY_SOURCE : atoi(after);
  const int tag = strchr(after, '/') != NULL ? atoi(strchr(after, '/') + 1) : 0;
  int value = 0;
  if (post(state, word, peer, tag) || (state->request_count > 0 && complete(state, word))) return;
  if (is(word, "send") || is(word, "reply")) {
    MPI_Send(&value, 1, MPI_INT, is(word, "send") ? peer : state->status.MPI_SOURCE, tag,
             state->comm);
  } else if (is(word, "ssend")) {
    MPI_Ssend(&value, 1, MPI_INT, peer, tag, state->comm);
  } else if (is(word, "recv")) {
    MPI_Recv(&value, 1, MPI_INT, peer, tag, state->comm, &state->status);
  } else if (is(word, "probe")) {
    while (!value) MPI_Iprobe(peer, tag, state->comm, &value, MPI_STATUS_IGNORE);
  } else if (is(word, "peek")) {
    MPI_Iprobe(peer, tag, state->comm, &value, MPI_STATUS_IGNORE);
  } else if (is(word, "waitall")) {
    MPI_Waitall(state->request_count, state->requests, MPI_STATUSES_IGNORE);
    state->request_count = 0;
  } else if (is(word, "barrier")) {
    MPI_Barrier(state->comm);
  } else if (is(word, "allreduce")) {
    MPI_Allreduce(&state->sent, &value, 1, MPI_INT, MPI_SUM, state->comm);
  } else if (is(word, "bcast")) {
    MPI_Bcast(&value, 1, MPI_INT, 0, state->comm);
  } else if (is(word, "split")) {
    MPI_Comm_split(MPI_COMM_WORLD, peer, 0, &state->comm);
  } else if (is(word, "spawn")) {
    MPI_Comm_spawn(arguments[0], arguments + 1, 2, MPI_INFO_NULL, 0, state->comm, &other_world,
                   MPI_ERRCODES_IGNORE);
  } else {
    fprintf(stderr, "planted_script: what is \"%s\"?\n", word);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

static void* follow(void* script) {
  State state = {.comm = MPI_COMM_WORLD, .persistent = MPI_REQUEST_NULL};
  char* rest = script;
  for (char* word = NULL; (word = strsep(&rest, " ")) != NULL;) {
    char* equals = strchr(word, '=');
    if (equals == word) {
      usleep(1000 * atoi(equals + 1));
    } else if (equals != NULL) {
      *equals = '\0';
      phase(word, atoi(equals + 1));
    } else if (word[0] == '[') {
      nvtxRangePushA(word + 1);
    } else if (word[0] == ']') {
      nvtxRangePop();
    } else if (word[0] == '{') {
      pthread_create(&state.threads[state.thread_count++], NULL, follow, strsep(&rest, "}"));
    } else if (is(word, "compute")) {
      const long until_ns = now_ns() + 1000000L * atoi(strchr(word, ':') + 1);
      while (now_ns() < until_ns) {
      }
    } else if (is(word, "join")) {
      while (state.thread_count > 0) pthread_join(state.threads[--state.thread_count], NULL);
    } else if (word[0] != '\0') {
      communicate(&state, word);
    }
  }
  return NULL;
}

int main(int argc, char** argv) {
  int rank = 0;
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  arguments = argv;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_get_parent(&other_world);
  MPI_Barrier(MPI_COMM_WORLD);
  char* script = strdup(argv[other_world == MPI_COMM_NULL ? 1 + rank : argc - 2 + rank]);
  follow(script);
  free(script);
  if (other_world != MPI_COMM_NULL) MPI_Comm_disconnect(&other_world);
  return MPI_Finalize();
}
