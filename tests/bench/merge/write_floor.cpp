// write_floor PROFILE OUT TABLE...: the floor under the merge. With the tables' columns already
// sorted and in memory, it times their collective write, in the same chunks. The bare floor has
// stock shuffle and deflate 1; write_floor_tuned has the merge's own filters and compressor.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "hdf5io/h5/h5.hpp"

namespace h5 = rankscope::h5;
namespace schema = rankscope::schema;

namespace {

struct Slab {
  const schema::Table* table;
  const schema::Column* column;
  hsize_t rows, chunk_rows, first, count;
  std::vector<std::int64_t> values;
  h5::Handle creation;
};

Slab load(hid_t group, const schema::Table& table, const schema::Column& column) {
  int me = 0;
  int writers = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &writers);
  const h5::Handle data(H5Dopen2(group, std::string(column.name).c_str(), H5P_DEFAULT), "open");
  Slab slab{&table, &column};
  slab.rows = H5Sget_simple_extent_npoints(h5::Handle(H5Dget_space(data), "measure"));
  slab.creation = h5::Handle(H5Dget_create_plist(data), "inspect");
  H5Pget_chunk(slab.creation, 1, &slab.chunk_rows);
  const hsize_t each = (slab.rows / slab.chunk_rows / writers + 1) * slab.chunk_rows;
  slab.first = std::min(slab.rows, me * each);
  slab.count = std::min(slab.rows - slab.first, each);
  slab.values.resize(column.type == schema::Type::kInt32 ? slab.count / 2 + 1 : slab.count);
  h5::read_rows(data, column.type, slab.first, slab.count, slab.values.data());
  return slab;
}

h5::Handle create(hid_t group, const Slab& slab) {
  if (!TUNED) return h5::create_column(group, *slab.column, slab.rows, slab.chunk_rows);
  return {H5Dcreate2(group, std::string(slab.column->name).c_str(), h5::type_of(slab.column->type),
                     h5::space_of(slab.rows), H5P_DEFAULT, slab.creation, H5P_DEFAULT),
          "create"};
}

void write(const char* path, const std::vector<Slab>& slabs) {
  const h5::Handle access = h5::file_access();
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110);
  const h5::Handle transfer(H5Pcreate(H5P_DATASET_XFER), "create properties");
  H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
  const h5::Handle file(H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access), "create", path);
  for (const Slab& slab : slabs) {
    const h5::Handle group = h5::require_group(file, slab.table->name);
    h5::write_rows(create(group, slab), slab.column->type, slab.first, slab.count,
                   slab.values.data(), transfer);
  }
}

void measure(std::span<char*> words) {
  std::vector<Slab> slabs;
  const h5::Handle profile(H5Fopen(words[1], H5F_ACC_RDONLY, h5::file_access()), "open", words[1]);
  for (const char* name : words.subspan(3)) {
    const h5::Handle group(H5Gopen2(profile, name, H5P_DEFAULT), "open", name);
    const schema::Table& table = schema::table(name);
    for (const schema::Column& column : table.columns) {
      if (h5::exists(group, column.name)) slabs.push_back(load(group, table, column));
    }
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  write(words[2], slabs);
  const int written = open(words[2], O_RDONLY);
  fsync(written);
  close(written);
  MPI_Barrier(MPI_COMM_WORLD);
  if (slabs.front().first == 0) std::printf("%f\n", MPI_Wtime() - start);
}

}  // namespace

int main(int count, char** words) {
  if (count < 4) return 2;
  MPI_Init(nullptr, nullptr);
  try {
    measure({words, words + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
