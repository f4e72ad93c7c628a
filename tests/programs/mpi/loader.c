// A program that links to no MPI.
//   mpi_loader plugin LIBRARY...  runs ring() from each library that does, loaded RTLD_LOCAL
//   mpi_loader handle LIBRARY     takes the functions from the MPI library's own handle
//   mpi_loader probe              prints what it finds when it looks for an MPI
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

extern int MPI_Init(int*, char***) __attribute__((weak));
extern int PMPI_Barrier(void*) __attribute__((weak));
extern int MPI_Initialized(int*) __attribute__((weak));

static int probe(void) {
  printf("%d %d %d\n", MPI_Init != NULL, PMPI_Barrier != NULL, MPI_Initialized != NULL);
  printf("%d\n", dlerror() != NULL);
  void* scopes[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW), dlopen("libc.so.6", RTLD_NOW)};
  const char* names[] = {"MPI_Init", "PMPI_Send", "MPI_Comm_rank", "mpi_init_", "printf"};
  for (int scope = 0; scope < 4; ++scope) {
    for (int name = 0; name < 5; ++name) {
      const int is_found = dlsym(scopes[scope], names[name]) != NULL;
      printf("%s %d %d\n", names[name], is_found, dlerror() != NULL);
    }
  }
  return 0;
}

static int call_through_handle(void* library) {
  typedef int (*Function)(void*, void*);
  void* world = dlsym(library, "ompi_mpi_comm_world");
  if (world == NULL) world = (void*)(intptr_t)0x44000000;  // MPICH's
  int result = ((Function)dlsym(library, "MPI_Init"))(NULL, NULL);
  for (int round = 0; round < 3; ++round) {
    result += ((Function)dlsym(library, "MPI_Barrier"))(world, NULL);
  }
  return result + ((Function)dlsym(library, "MPI_Finalize"))(NULL, NULL);
}

int main(int argc, char** argv) {
  if (argc < 3) return probe();
  int result = 0;
  for (int at = 2; at < argc && result == 0; ++at) {
    void* library = dlopen(argv[at], RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) return 2;
    result = strcmp(argv[1], "handle") == 0 ? call_through_handle(library)
                                            : ((int (*)(void))dlsym(library, "ring"))();
  }
  return result;
}
