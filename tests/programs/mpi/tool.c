// Another PMPI tool. It reaches the library in both of the ways that tools do.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int sends, barriers;

int MPI_Send(const void* buffer, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
  ++sends;
  return PMPI_Send(buffer, count, type, dest, tag, comm);
}

int MPI_Barrier(MPI_Comm comm) {
  ++barriers;
  return ((int (*)(MPI_Comm))dlsym(RTLD_NEXT, "MPI_Barrier"))(comm);
}

int MPI_Finalize(void) {
  fprintf(stderr, "tool saw %d sends and %d barrier\n", sends, barriers);
  return PMPI_Finalize();
}
