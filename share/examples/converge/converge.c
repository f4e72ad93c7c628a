// An iteration that hangs. Each rank tests its own error and not the shared one, so rank 0 leaves
// the loop while the others still call MPI_Allreduce. The argument "fixed" mends that.
//
//   mpicc -g -O2 converge.c -o converge
//   srun --profile=all -n2 ./converge [fixed]
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static const double kTolerance = 1e-6;

static int iterate(int rank, int tests_shared_error) {
  double error = 1.0 + (1000.0 * rank);
  double worst = 0;
  int steps = 0;
  do {
    error /= 2;
    MPI_Allreduce(&error, &worst, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    ++steps;
  } while ((tests_shared_error ? worst : error) > kTolerance);
  return steps;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int steps = iterate(rank, argc > 1 && strcmp(argv[1], "fixed") == 0);
  if (rank > 0) MPI_Send(&steps, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  for (int source = 1; rank == 0 && source < ranks; ++source) {
    MPI_Recv(&steps, 1, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("rank %d took %d steps\n", source, steps);
  }
  MPI_Finalize();
  return 0;
}
