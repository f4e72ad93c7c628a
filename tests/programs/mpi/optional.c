// A library that uses MPI only if the process has one, and decides that in its constructor.
#include <stdio.h>

extern int MPI_Init(int*, char***) __attribute__((weak));
extern int MPI_Initialized(int*);
#pragma weak MPI_Initialized

static int look(void) {
  int is_initialized = -1;
  if (MPI_Init != NULL) MPI_Initialized(&is_initialized);
  return printf("%d\n", is_initialized);
}

__attribute__((constructor)) static void start(void) { look(); }

int ring(void) { return look() < 0; }
