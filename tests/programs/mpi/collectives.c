#include "tests/programs/mpi/cases.h"

// For 2 ranks. The arguments that MPI ignores hold values that could not be used.
void collectives(void) {
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Datatype none = MPI_DATATYPE_NULL;
  int out[16] = {0};
  int in[16] = {0};
  const int counts[2] = {1, 2};
  const int own[2] = {counts[rank], counts[rank]};
  const int places[2] = {0, 4};
  const int byte_places[2] = {0, 16};
  const MPI_Datatype types[2] = {MPI_CHAR, MPI_INT};
  const MPI_Datatype own_types[2] = {types[rank], types[rank]};
  MPI_Request request;

  MPI_Barrier(world);
  MPI_Bcast(out, 3, MPI_INT, 1, world);
  MPI_Reduce(out, in, 2, MPI_INT, MPI_SUM, 0, world);
  MPI_Allreduce(MPI_IN_PLACE, in, 4, MPI_INT, MPI_SUM, world);
  MPI_Scan(out, in, 1, MPI_INT, MPI_SUM, world);
  if (rank == 0) {
    MPI_Gather(MPI_IN_PLACE, 0, none, in, 2, MPI_INT, 0, world);
    MPI_Gatherv(MPI_IN_PLACE, 0, none, in, counts, places, MPI_INT, 0, world);
    MPI_Scatter(out, 2, MPI_INT, MPI_IN_PLACE, 0, none, 0, world);
    MPI_Scatterv(out, counts, places, MPI_INT, in, 1, MPI_INT, 0, world);
  } else {
    MPI_Gather(out, 2, MPI_INT, NULL, 5, none, 0, world);
    MPI_Gatherv(out, 2, MPI_INT, NULL, NULL, NULL, none, 0, world);
    MPI_Scatter(NULL, 5, none, in, 2, MPI_INT, 0, world);
    MPI_Scatterv(NULL, NULL, NULL, none, in, 2, MPI_INT, 0, world);
  }
  MPI_Allgather(out, 3, MPI_INT, in, 3, MPI_INT, world);
  MPI_Allgatherv(MPI_IN_PLACE, 0, none, in, counts, places, MPI_INT, world);
  MPI_Alltoall(out, 3, MPI_INT, in, 3, MPI_INT, world);
  MPI_Alltoallv(out, counts, places, MPI_INT, in, own, places, MPI_INT, world);
  MPI_Alltoallw(out, counts, byte_places, types, in, own, byte_places, own_types, world);
  MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, world);
  MPI_Reduce_scatter_block(out, in, 2, MPI_INT, MPI_SUM, world);
  MPI_Iallreduce(out, in, 5, MPI_INT, MPI_SUM, world, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  MPI_Datatype triple;
  MPI_Type_contiguous(3, MPI_INT, &triple);
  MPI_Type_commit(&triple);
  MPI_Comm ring;
  const int is_periodic = 1;
  MPI_Cart_create(world, 1, &size, &is_periodic, 0, &ring);
  MPI_Neighbor_alltoall(out, 1, triple, in, 1, triple, ring);
  MPI_Type_free(&triple);
}

static void pass(MPI_Comm comm, int peer, int tag) {
  int value = 0;
  MPI_Sendrecv_replace(&value, 1, MPI_INT, peer, tag, peer, tag, comm, MPI_STATUS_IGNORE);
}

// For 4 ranks. Each exchange has its own tag.
void communicators(void) {
  MPI_Comm half, twin, inter, merged, pair, again;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);  // world ranks 2,0 and 3,1
  MPI_Comm_set_name(half, rank % 2 == 0 ? "even" : "odd");
  const int place = rank < 2 ? 1 : 0;
  pass(half, 1 - place, 1);

  MPI_Request request;
  MPI_Comm_idup(half, &twin, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  pass(twin, 1 - place, 2);

  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank % 2 == 0 ? 3 : 2, 99, &inter);
  pass(inter, place, 3);
  MPI_Intercomm_merge(inter, rank % 2, &merged);  // 2,0,3,1
  pass(merged, (place + 2 * (rank % 2)) ^ 3, 4);

  if (rank == 0 || rank == 3) {
    const int ends[2] = {3, 0};
    MPI_Group everyone, group;
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Group_incl(everyone, 2, ends, &group);
    MPI_Comm_create_group(MPI_COMM_WORLD, group, 7, &pair);
    pass(pair, rank == 0 ? 0 : 1, 5);
  }

  MPI_Comm_free(&twin);  // The next one may get its handle.
  MPI_Comm_dup(MPI_COMM_WORLD, &again);
  pass(again, rank ^ 1, 6);
  pass(MPI_COMM_SELF, 0, 7);

  const int swapped = rank < 2 ? rank : 5 - rank;
  MPI_Comm backwards, twisted;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
  pass(backwards, rank, 8);
  MPI_Comm_split(MPI_COMM_WORLD, 0, swapped, &twisted);
  pass(twisted, 3 - swapped, 9);
}

// For 2 ranks.
void windows_and_files(void) {
  MPI_Comm reversed;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  int values[3] = {0};
  int* memory = NULL;
  MPI_Win window;
  MPI_Win_allocate(sizeof(values), sizeof(int), MPI_INFO_NULL, reversed, &memory, &window);
  MPI_Win_fence(0, window);
  MPI_Put(values, 3, MPI_INT, rank, 0, 3, MPI_INT, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);

  MPI_File file;
  CHECK(MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
                      &file) == MPI_SUCCESS);
  MPI_File_write_at_all(file, rank * 8, values, 2, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
}
