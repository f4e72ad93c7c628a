// What each MPI function does, for the recorder's generator and for every reader.
#pragma once

#include "hdf5io/vocabulary/term.hpp"

namespace rankscope {

struct MpiRoleInfo {
  std::string_view key, meaning;
  // Without "MPI_". Each also stands for its large-count, non-blocking and persistent forms.
  std::string_view functions;
};

inline constexpr MpiRoleInfo kMpiRoles[] = {
    {"init", "Starts MPI", "Init Init_thread"},
    {"finalize", "Ends MPI", "Finalize"},
    {"abort", "Ends the job", "Abort"},
    {"send", "Sends a message", "Send Bsend Ssend Rsend Psend"},
    {"receive", "Receives a message", "Recv Mrecv Precv Sendrecv Sendrecv_replace"},
    {"probe", "Waits for a message, without receiving it", "Probe Mprobe"},
    {"start", "Starts persistent requests", "Start Startall"},
    {"wait", "Waits for requests", "Wait Waitany Waitall Waitsome"},
    {"poll", "Asks without waiting",
     "Test Testany Testall Testsome Request_get_status Iprobe Improbe Win_test Parrived"},
    {"collective", "Is called by every rank of a communicator",
     "Barrier Bcast Reduce Allreduce Scan Exscan Reduce_scatter Reduce_scatter_block Gather "
     "Gatherv "
     "Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv Alltoallw Neighbor_allgather "
     "Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw Comm_dup "
     "Comm_dup_with_info Comm_create Comm_create_group Comm_create_from_group Comm_split "
     "Comm_split_type Comm_accept Comm_connect Comm_join Comm_spawn Comm_spawn_multiple "
     "Cart_create "
     "Cart_sub Graph_create Dist_graph_create Dist_graph_create_adjacent Intercomm_create "
     "Intercomm_create_from_groups Intercomm_merge Win_create Win_create_dynamic Win_allocate "
     "Win_allocate_shared Win_fence File_open File_read_all File_write_all File_read_at_all "
     "File_write_at_all File_read_ordered File_write_ordered"},
    {"transfer", "Reads or writes a window or a file",
     "Put Get Accumulate Get_accumulate Fetch_and_op Compare_and_swap File_read File_write "
     "File_read_at File_write_at File_read_shared File_write_shared"},
    {"other", "Anything else", ""},
};
using MpiRole = Term<kMpiRoles>;

struct MpiCall {
  MpiRole role = MpiRole("other");
  std::string_view function;    // as kMpiRoles has it: "Allreduce" for MPI_Iallreduce_c
  bool leaves_request = false;  // it returns at once, and a wait or a poll completes its work

  // Whether the call itself does that.
  [[nodiscard]] bool is_blocking(MpiRole asked) const { return role == asked && !leaves_request; }
};

MpiCall classify_mpi(std::string_view name);

}  // namespace rankscope
