// The program that ring.F90 and ring.py are in other languages.
#include <mpi.h>
#include <stdio.h>

int ring(void) {
  int rank = 0;
  int size = 0;
  int in = 0;
  int sum = 0;
  MPI_Comm comm;
  MPI_Request request;
  MPI_Init(NULL, NULL);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  for (int round = 0; round < 5; ++round) {
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, round, comm, &request);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, round, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    sum += in;
  }
  for (int round = 0; round < 3; ++round) {
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  }
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &in, MPI_STATUS_IGNORE);
  MPI_Barrier(comm);
  MPI_Comm_free(&comm);
  if (rank == 0) printf("%d\n", sum);
  return MPI_Finalize();
}

#ifdef WITH_MAIN
int main(void) { return ring(); }
#endif
