// overhead_calls null|pingpong COUNT: prints the nanoseconds of one send, or of one way of a round
// trip, and rank 0's peak resident memory in KiB.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long peak_kib(void) {
  char line[256];
  long kib = 0;
  FILE* status = fopen("/proc/self/status", "r");
  if (status == NULL) return 0;
  while (fgets(line, sizeof(line), status) != NULL) {
    if (strncmp(line, "VmHWM:", 6) == 0) kib = strtol(line + 6, NULL, 10);
  }
  fclose(status);
  return kib;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const int is_null = strcmp(argv[1], "null") == 0;
  const long count = strtol(argv[2], NULL, 10);
  int rank = 0;
  double value = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  if (is_null) {
    for (long done = 0; done < count; ++done) {
      MPI_Send(&value, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    }
  } else {
    for (long done = 0; done < count; ++done) {
      if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
      MPI_Recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (rank == 1) MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
  }
  const double ns = (MPI_Wtime() - start) * 1e9 / (double)count / (is_null ? 1 : 2);
  if (rank == 0) printf("result %f %ld\n", ns, peak_kib());
  return MPI_Finalize();
}
