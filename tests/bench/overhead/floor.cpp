// The least that a tracer can do for a call: read the clock twice, and put 32 bytes in a ring that
// is already in memory and that nobody reads.
#include <mpi.h>

#include <array>
#include <cstdint>
#include <cstdio>

#include "runtime/wire/layout.hpp"

namespace {

struct RingRecord {
  std::uint64_t start, end;
  std::int32_t function, count, peer, tag;
};

struct Ring {
  Ring() { records.fill({.function = -1}); }
  ~Ring() { std::printf("floor recorded %zu\n", written); }

  std::array<RingRecord, 32'768> records;
  std::size_t written = 0;
};

int timed(int function, int count, int peer, int tag, Ring& ring, auto call) {
  const std::uint64_t start = rankscope::wire::read_ticks(true);
  const int result = call();
  ring.records[ring.written++ % ring.records.size()] = {
      start, rankscope::wire::read_ticks(true), function, count, peer, tag};
  return result;
}

}  // namespace

[[gnu::used]] Ring floor_ring;

int MPI_Send(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm) {
  return timed(0, count, dest, tag, floor_ring,
               [&] { return PMPI_Send(buf, count, datatype, dest, tag, comm); });
}

int MPI_Recv(void* buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
             MPI_Status* status) {
  return timed(1, count, source, tag, floor_ring,
               [&] { return PMPI_Recv(buf, count, datatype, source, tag, comm, status); });
}
