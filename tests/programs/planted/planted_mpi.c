// planted_mpi reduce|send|halo|deadlock STEPS MS LAST_RANK_MS
// Each step spends MS in phase "forces" (the last rank LAST_RANK_MS), then communicates. Each rank
// writes when it entered those calls, by its own clock readings, to the file arrivals.RANK.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "phase.h"

static void communicate(const char* how, int rank, int last) {
  double value = rank;
  if (strcmp(how, "reduce") == 0) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  } else if (strcmp(how, "halo") == 0) {
    const int neighbours[] = {(rank + 1) % (last + 1), (rank + last) % (last + 1)};
    for (int side = 0; side < 2; ++side) {
      MPI_Sendrecv_replace(&value, 1, MPI_DOUBLE, neighbours[side], side, neighbours[1 - side],
                           side, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  } else if (strcmp(how, "deadlock") == 0 && rank == 0) {
    MPI_Barrier(MPI_COMM_WORLD);
  } else if (strcmp(how, "deadlock") == 0) {
    MPI_Recv(&value, 1, MPI_DOUBLE, rank % last + 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else if (rank == last) {
    MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
  } else if (rank == 0) {
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  char path[32];
  snprintf(path, sizeof path, "arrivals.%d", rank);
  FILE* arrivals = fopen(path, "w");
  for (int step = 0; step < atoi(argv[2]); ++step) {
    nvtxRangePushA("step");
    phase("move", 5);
    phase("forces", atoi(argv[rank == size - 1 ? 4 : 3]));
    if (strcmp(argv[1], "deadlock") == 0) alarm(2);
    fprintf(arrivals, "%ld\n", now_ns());
    communicate(argv[1], rank, size - 1);
    nvtxRangePop();
  }
  fclose(arrivals);
  return MPI_Finalize();
}
