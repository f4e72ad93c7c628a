// A stand-in for an MPI with an ABI of its own, together with a program that uses it.
#include <stdio.h>

int MPI_Init(int* argc, char*** argv) { return argc != NULL || argv != NULL; }

// The function with the most parameters, so that some are on the stack.
int MPI_Rget_accumulate(long a, long b, long c, long d, long e, long f, long g, long h, long i,
                        long j, long k, long l, long m) {
  return printf("%ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld\n", a, b, c, d, e, f, g, h, i,
                j, k, l, m);
}

int ring(void) {
  printf("%d\n", MPI_Init(NULL, NULL));
  for (int round = 0; round < 2; ++round) {
    printf("%d\n", MPI_Rget_accumulate(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 1L << 40));
  }
  return 0;
}
