// Heat spreading through a plate, with its rows split over MPI ranks and NVTX ranges around each
// phase. The last rank has half as many rows again, so that the report has an imbalance to find.
// With "even", all ranks share those rows.
//
//   mpicc -O2 -I/usr/local/cuda/include stencil.c -o stencil -ldl
//   srun --profile=all -n4 ./stencil [STEPS [ROWS [even]]]
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
static const char* const kBuildNote = "";
#else
#define nvtxRangePushA(name) ((void)0)
#define nvtxRangePop() ((void)0)
static const char* const kBuildNote = " (built without NVTX headers, so it has no ranges)";
#endif

enum { kColumns = 1024, kStepsPerCheck = 10, kTagUp = 1, kTagDown = 2 };
typedef double Row[kColumns];

// Rows 0 and rows + 1 are copies of the neighbours' edges.
static void exchange_halos(Row* plate, int rows, int above, int below) {
  MPI_Request requests[4];
  nvtxRangePushA("halo");
  MPI_Irecv(plate[0], kColumns, MPI_DOUBLE, above, kTagDown, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(plate[rows + 1], kColumns, MPI_DOUBLE, below, kTagUp, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(plate[1], kColumns, MPI_DOUBLE, above, kTagUp, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(plate[rows], kColumns, MPI_DOUBLE, below, kTagDown, MPI_COMM_WORLD, &requests[3]);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
  nvtxRangePop();
}

// Returns the sum of the squared changes.
static double relax(Row* plate, Row* next, int rows) {
  double change = 0;
  nvtxRangePushA("compute");
  for (int y = 1; y <= rows; ++y) {
    for (int x = 1; x < kColumns - 1; ++x) {
      next[y][x] = (plate[y - 1][x] + plate[y + 1][x] + plate[y][x - 1] + plate[y][x + 1]) / 4;
      change += (next[y][x] - plate[y][x]) * (next[y][x] - plate[y][x]);
    }
  }
  nvtxRangePop();
  return change;
}

static double solve(Row* plate, Row* next, int rows, int steps, int above, int below) {
  double residual = 0;
  for (int step = 1; step <= steps; ++step) {
    nvtxRangePushA("step");
    exchange_halos(plate, rows, above, below);
    const double change = relax(plate, next, rows);
    if (step % kStepsPerCheck == 0 || step == steps) {
      nvtxRangePushA("residual");
      MPI_Allreduce(&change, &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
      nvtxRangePop();
    }
    Row* const previous = plate;
    plate = next;
    next = previous;
    nvtxRangePop();
  }
  return residual;
}

int main(int argc, char** argv) {
  const int steps = argc > 1 ? atoi(argv[1]) : 200;
  int rows = argc > 2 ? atoi(argv[2]) : 512;
  const int is_even = argc == 4 && strcmp(argv[3], "even") == 0;
  if (argc > 3 + is_even || steps < 1 || rows < 1 || rows > 1000000) {
    fprintf(stderr, "usage: stencil [STEPS [ROWS [even]]]\n");
    return 2;
  }
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int last = rank == ranks - 1;
  if (is_even || last) rows += rows / 2 / (is_even ? ranks : 1);

  Row* const plate = calloc(2 * ((size_t)rows + 2), sizeof(Row));
  if (plate == NULL) return MPI_Abort(MPI_COMM_WORLD, 1);
  Row* const next = plate + rows + 2;
  for (int y = 0; y < rows + 2; ++y) plate[y][0] = next[y][0] = 100;  // The hot edge.

  const double residual = solve(plate, next, rows, steps, rank == 0 ? MPI_PROC_NULL : rank - 1,
                                last ? MPI_PROC_NULL : rank + 1);
  if (rank == 0) {
    printf("stencil: %d steps on %d ranks, residual %.6g%s\n", steps, ranks, residual, kBuildNote);
  }
  free(plate);
  MPI_Finalize();
  return 0;
}
