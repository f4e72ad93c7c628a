// Rank 0 sends rank 1 messages of 1, 2, 3, ... bytes. Rank 1 takes them in every way MPI has, and
// prints each one's size in the order that the receives were posted.
#include "tests/programs/mpi/cases.h"

enum { kRoom = 64 };
static char out[kRoom];
static char in[4][kRoom];
static int sent;

static void send(int tag) { MPI_Send(out, ++sent, MPI_CHAR, 1, tag, MPI_COMM_WORLD); }

static void post(int slot, int source, int tag, MPI_Request* requests) {
  MPI_Irecv(in[slot], kRoom, MPI_CHAR, source, tag, MPI_COMM_WORLD, &requests[slot]);
}

static void print(const MPI_Status* statuses, int count) {
  for (int at = 0; at < count; ++at) {
    int bytes = 0;
    MPI_Get_count(&statuses[at], MPI_CHAR, &bytes);
    printf("%d\n", bytes);
  }
}

static void sender(MPI_Comm reversed) {
  MPI_Request requests[2];
  for (int at = 0; at < 4; ++at) send(1);  // wildcards
  send(2);                                 // tags
  send(3);
  MPI_Barrier(MPI_COMM_WORLD);  // cancels
  send(1);
  for (int at = 0; at < 3; ++at) send(1);  // probes
  for (int at = 0; at < 2; ++at) {         // persistent
    MPI_Send_init(out, ++sent, MPI_CHAR, 1, 1, MPI_COMM_WORLD, &requests[at]);
  }
  MPI_Start(&requests[0]);
  MPI_Start(&requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  for (int at = 0; at < 2; ++at) MPI_Request_free(&requests[at]);
  send(1);
  for (int at = 0; at < 4; ++at) send(1);  // tests
  MPI_Sendrecv(out, ++sent, MPI_CHAR, 1, 1, in[0], 1, MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Isend(out, ++sent, MPI_CHAR, 0, 1, reversed, &requests[0]);
  send(1);
  MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
}

static void complete_backwards(void) {
  MPI_Request requests[3];
  MPI_Status statuses[4];
  post(0, MPI_ANY_SOURCE, MPI_ANY_TAG, requests);
  post(1, 0, 1, requests);
  post(2, 0, MPI_ANY_TAG, requests);
  MPI_Recv(in[3], kRoom, MPI_CHAR, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &statuses[3]);
  for (int at = 2; at >= 0; --at) MPI_Wait(&requests[at], &statuses[at]);
  print(statuses, 4);

  post(0, 0, 3, requests);
  post(1, 0, 2, requests);
  MPI_Waitall(2, requests, statuses);
  print(statuses, 2);
}

static void cancel(void) {
  MPI_Request requests[3];
  MPI_Status status;
  post(0, 0, 1, requests);
  post(1, MPI_ANY_SOURCE, 1, requests);
  post(2, 0, 1, requests);
  MPI_Cancel(&requests[0]);
  MPI_Cancel(&requests[1]);
  MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  MPI_Request_free(&requests[1]);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&requests[2], &status);
  print(&status, 1);
}

// The probes take the first two messages, and the receive that follows them the third.
static void probe(void) {
  MPI_Message messages[2];
  MPI_Request request;
  MPI_Status statuses[3];
  MPI_Mprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &messages[0], MPI_STATUS_IGNORE);
  for (int found = 0; !found;) {
    MPI_Improbe(0, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &messages[1], MPI_STATUS_IGNORE);
  }
  MPI_Recv(in[0], kRoom, MPI_CHAR, 0, 1, MPI_COMM_WORLD, &statuses[0]);
  MPI_Imrecv(in[1], kRoom, MPI_CHAR, &messages[1], &request);
  MPI_Mrecv(in[2], kRoom, MPI_CHAR, &messages[0], &statuses[2]);
  MPI_Wait(&request, &statuses[1]);
  print(statuses, 3);
}

static void restart(void) {
  MPI_Request requests[2];
  MPI_Status statuses[3];
  MPI_Recv_init(in[0], kRoom, MPI_CHAR, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &requests[0]);
  MPI_Recv_init(in[1], kRoom, MPI_CHAR, 0, 1, MPI_COMM_WORLD, &requests[1]);
  MPI_Startall(2, requests);
  MPI_Wait(&requests[1], &statuses[1]);
  MPI_Start(&requests[1]);
  MPI_Wait(&requests[1], &statuses[2]);
  MPI_Wait(&requests[0], &statuses[0]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);  // inactive
  for (int at = 0; at < 2; ++at) MPI_Request_free(&requests[at]);
  print(statuses, 3);
}

static void test(void) {
  MPI_Request requests[4];
  MPI_Status statuses[4];
  int index = 0;
  for (int at = 0; at < 4; ++at) post(at, 0, 1, requests);
  for (int done = 0; !done;) MPI_Testsome(1, &requests[3], &done, &index, &statuses[3]);
  for (int done = 0; !done;) MPI_Testany(2, &requests[2], &index, &done, &statuses[2]);
  for (int done = 0; !done;) MPI_Testall(1, &requests[1], &done, &statuses[1]);
  MPI_Waitany(4, requests, &index, &statuses[0]);
  print(statuses, 4);
}

static void receiver(MPI_Comm reversed) {
  complete_backwards();
  cancel();
  probe();
  restart();
  test();
  MPI_Status statuses[3];
  MPI_Sendrecv(out, 1, MPI_CHAR, MPI_PROC_NULL, 0, in[0], kRoom, MPI_CHAR, 0, 1, MPI_COMM_WORLD,
               &statuses[0]);
  MPI_Recv(in[0], kRoom, MPI_CHAR, 0, 1, MPI_COMM_WORLD, &statuses[1]);
  MPI_Recv(in[0], kRoom, MPI_CHAR, 1, 1, reversed, &statuses[2]);
  print(statuses, 3);
}

void matching(void) {
  MPI_Comm reversed;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  (rank == 0 ? sender : receiver)(reversed);
  MPI_Comm_free(&reversed);
}
