// The first stage of writing a profile: the large tables, by several MPI processes at once.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <string>
#include <vector>

#include "hdf5io/h5/h5.hpp"
#include "hdf5io/write/batch.hpp"

namespace rankscope::write {

// Some older releases give MPI-IO an empty datatype when they fill chunks, and ROMIO crashes on it.
constexpr bool kHdf5CanShareWrites =
    H5_VERSION_GE(1, 12, 1) || (H5_VERS_MINOR == 10 && H5_VERS_RELEASE >= 8);

// Every member is collective over the communicator. One that throws may leave the other processes
// inside HDF5, so the caller agrees on failure, with a deadline, before the next.
class ParallelFile {
 public:
  ParallelFile(MPI_Comm comm, std::string path);

  // Ends the last table and starts one with the batch's columns, which must all be numbers.
  // Optional columns are left out unless `optional_columns` names them.
  void begin_table(const Batch& layout, std::int64_t rows, std::int64_t chunk_rows,
                   std::span<const std::string> optional_columns = {});
  // A batch may be empty. It starts on a chunk, and only the table's last may end inside one.
  void write(std::int64_t first_row, const Batch& batch);
  void close();

 private:
  void end_table();
  [[nodiscard]] h5::Handle create(hid_t group, const schema::Column& column, hsize_t rows,
                                  hsize_t chunk_rows) const;

  MPI_Comm comm_;
  std::string path_;
  bool alone_ = false;
  h5::Handle file_, transfer_;
  std::vector<h5::Handle> datasets_;  // by column of the batch; invalid for one left out
};

// HDF5 1.10's formats: checksummed metadata and compact chunk indexes, and nothing newer.
h5::Handle write_access();

}  // namespace rankscope::write
