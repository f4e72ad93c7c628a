"""ring.c, through mpi4py."""

from array import array

import mpi4py

mpi4py.rc.threads = False
from mpi4py import MPI  # noqa: E402

comm = MPI.COMM_WORLD.Dup()
rank, received, total = array("i", [comm.rank]), array("i", [0]), array("i", [0])
for turn in range(5):
    request = comm.Irecv(received, MPI.ANY_SOURCE, turn)
    comm.Send(rank, (comm.rank + 1) % comm.size, turn)
    request.Wait()
    total[0] += received[0]
for turn in range(3):
    comm.Allreduce(MPI.IN_PLACE, total)
comm.Iprobe()
comm.Barrier()
comm.Free()
if rank[0] == 0:
    print(total[0])
