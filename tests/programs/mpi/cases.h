#pragma once

#include <mpi.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                              \
  do {                                                                \
    if (!(condition)) {                                               \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      _Exit(9);                                                       \
    }                                                                 \
  } while (0)

extern int rank, size;

// An error handler that jumps to `escape`.
extern jmp_buf escape;
void leave_by_longjmp(MPI_Comm* comm, int* code, ...);

void matching(void);
void collectives(void);
void communicators(void);
void windows_and_files(void);
void truncations(void);
void deeper_after_escape(void);
void threads_free_types(void);
void threads_share_a_frame(void);
