#include "hdf5io/write/parallel_file.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <limits>

namespace rankscope::write {

using h5::check;
using h5::Handle;

namespace {

// These take a few values in a repeating pattern, often -1 among them. Shuffling would make deflate
// code the pattern once for each byte of the value, and a longer search finds more of it.
constexpr std::string_view kUnshuffled[] = {"bytes", "tag", "comm", "kernel_config"};
// These repeat a pattern too, which the quickest level codes poorly.
constexpr std::string_view kPatterned[] = {"name", "peer"};
constexpr unsigned kUnshuffledLevel = 5, kPatternedLevel = 2, kQuickLevel = 1;
constexpr blksize_t kMinStripeBytes = 256 << 10;

}  // namespace

Handle write_access() {
  h5::silence_errors();
  Handle access = h5::file_access();
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "choose the file format");
  return access;
}

ParallelFile::ParallelFile(MPI_Comm comm, std::string path) : comm_(comm), path_(std::move(path)) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  // A lone process needs no MPI-IO, so it can also write where MPI-IO cannot.
  alone_ = size == 1;
  const Handle access = write_access();
  transfer_ = Handle(H5Pcreate(H5P_DATASET_XFER), "create transfer properties");
  if (!alone_) {
    // One write is a few compressed chunks, and the default buffer is a sixth of a small writer.
    MPI_Info hints = MPI_INFO_NULL;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "cb_buffer_size", "4194304");
    // Writers that keep to whole stripes or blocks do not take each other's locks.
    if (struct stat file{}; stat(path_.c_str(), &file) == 0 && file.st_blksize >= kMinStripeBytes) {
      MPI_Info_set(hints, "striping_unit", std::to_string(file.st_blksize).c_str());
    }
    const herr_t chosen = H5Pset_fapl_mpio(access, comm, hints);
    MPI_Info_free(&hints);
    check(chosen, "choose MPI-IO");
    check(H5Pset_dxpl_mpio(transfer_, H5FD_MPIO_COLLECTIVE), "choose collective writes");
  }
  file_ = Handle(H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), "create", path_);
}

// A chunk that is never written reads as the column's "does not apply".
Handle ParallelFile::create(hid_t group, const schema::Column& column, hsize_t rows,
                            hsize_t chunk_rows) const {
  const std::string name(column.name);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), "create", name);
  const double not_a_number = std::numeric_limits<double>::quiet_NaN();
  check(column.type == schema::Type::kFloat64
            ? H5Pset_fill_value(creation, H5T_NATIVE_DOUBLE, &not_a_number)
            : H5Pset_fill_value(creation, H5T_NATIVE_INT64, &column.missing),
        "set the fill value of", name);
  const hsize_t chunk = std::min(chunk_rows, rows);
  check(H5Pset_chunk(creation, 1, &chunk), "chunk", name);
  const bool shuffled = std::ranges::count(kUnshuffled, column.name) == 0;
  if (shuffled) check(H5Pset_shuffle(creation), "shuffle", name);
  const unsigned level = !shuffled                                         ? kUnshuffledLevel
                         : std::ranges::count(kPatterned, column.name) > 0 ? kPatternedLevel
                                                                           : kQuickLevel;
  check(H5Pset_deflate(creation, level), "compress", name);
  check(H5Pset_fletcher32(creation), "checksum", name);
  // Whole chunks are written once, so a cache would only copy them and put off their errors.
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS), "create", name);
  check(H5Pset_chunk_cache(access, 0, 0, 1), "turn off the cache of", name);
  return {H5Dcreate2(group, name.c_str(), h5::type_of(column.type), h5::space_of(rows), H5P_DEFAULT,
                     creation, access),
          "create", name};
}

void ParallelFile::begin_table(const Batch& layout, std::int64_t rows, std::int64_t chunk_rows,
                               std::span<const std::string> optional_columns) {
  end_table();
  const Handle group = h5::require_group(file_, layout.table().name);
  for (const Batch::Column& column : layout.columns()) {
    const bool wanted =
        !column.schema->optional || std::ranges::count(optional_columns, column.schema->name) > 0;
    datasets_.push_back(wanted ? create(group, *column.schema, rows, chunk_rows) : Handle());
  }
}

void ParallelFile::write(std::int64_t first_row, const Batch& batch) {
  std::uint64_t mine = 0;  // a bit for each column with something to say
  for (std::size_t index = 0; index < datasets_.size(); ++index) {
    if (datasets_[index].valid() && !batch.columns()[index].all_missing()) mine |= 1ULL << index;
  }
  std::uint64_t anyones = 0;
  MPI_Allreduce(&mine, &anyones, 1, MPI_UINT64_T, MPI_BOR, comm_);
  for (std::size_t index = 0; index < datasets_.size(); ++index) {
    if ((anyones >> index & 1) == 0) continue;
    const Batch::Column& column = batch.columns()[index];
    h5::write_rows(datasets_[index], column.schema->type, first_row,
                   (mine >> index & 1) != 0 ? batch.rows() : 0, column.data(), transfer_);
  }
}

void ParallelFile::end_table() {
  for (Handle& dataset : datasets_) dataset.close(path_);
  datasets_.clear();
}

void ParallelFile::close() {
  end_table();
  file_.close(path_);
}

}  // namespace rankscope::write
