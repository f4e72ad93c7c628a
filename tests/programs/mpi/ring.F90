! ring.c, through each of MPI's three Fortran bindings.
program ring
#if defined(WITH_mpi_f08)
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Request) :: request
#else
#if defined(WITH_mpi)
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: comm, request
#endif
  integer :: rank, ranks, round, error
  integer :: total = 0
  integer, asynchronous :: received
  logical :: found

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_rank(comm, rank, error)
  call MPI_Comm_size(comm, ranks, error)
  do round = 0, 4
    call MPI_Irecv(received, 1, MPI_INTEGER, MPI_ANY_SOURCE, round, comm, request, error)
    call MPI_Send(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), round, comm, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    total = total + received
  end do
  do round = 1, 3
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, comm, error)
  end do
  call MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, found, MPI_STATUS_IGNORE, error)
  call MPI_Barrier(comm, error)
  call MPI_Comm_free(comm, error)
  if (rank == 0) print '(i0)', total
  call MPI_Finalize(error)
end program
