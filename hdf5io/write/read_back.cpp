#include "hdf5io/write/read_back.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <vector>

#include "hdf5io/h5/h5.hpp"

namespace rankscope::write {
namespace {

constexpr std::size_t kChecksumBytes = 4;

// HDF5 would check this only while it inflates the chunk, which takes far longer.
bool has_its_checksum(std::span<const unsigned char> chunk) {
  constexpr std::uint64_t kModulus = 65535;
  // A hole would pass, so look for deflate's first byte too.
  if (chunk.size() <= kChecksumBytes || (chunk[0] & 0x0f) != 8) return false;
  const auto data = chunk.first(chunk.size() - kChecksumBytes);
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t at = 0; at < data.size(); at += 2) {
    high += low += (data[at] << 8) | (at + 1 < data.size() ? data[at + 1] : 0);
    if (at % 65536 == 0) high %= kModulus;
  }
  const auto stored = chunk.last<kChecksumBytes>();
  return low % kModulus == (stored[0] | stored[1] << 8) % kModulus &&
         high % kModulus == (stored[2] | stored[3] << 8) % kModulus;
}

void read_column(hid_t file, const std::string& name, int share, int shares) {
  const h5::Handle dataset(H5Dopen2(file, name.c_str(), H5P_DEFAULT), "read back", name);
  const h5::Handle creation(H5Dget_create_plist(dataset), "read back", name);
  hsize_t chunk_rows = 0;
  if (H5Pget_nfilters(creation) <= 0 || H5Pget_chunk(creation, 1, &chunk_rows) != 1) return;
  const h5::Handle space(H5Dget_space(dataset), "read back", name);
  const auto rows = static_cast<hsize_t>(H5Sget_simple_extent_npoints(space));
  std::vector<unsigned char> chunk;
  for (hsize_t row = share * chunk_rows; row < rows; row += shares * chunk_rows) {
    hsize_t bytes = 0;
    const bool is_stored = H5Dget_chunk_storage_size(dataset, &row, &bytes) >= 0 && bytes != 0;
    std::uint32_t skipped_filters = 0;
    if (is_stored) {
      chunk.resize(bytes);
      h5::check(H5Dread_chunk(dataset, H5P_DEFAULT, &row, &skipped_filters, chunk.data()),
                "read back", name);
    }
    if (!is_stored || skipped_filters != 0) {
      // HDF5 judges these. A chunk that was never written gives its fill value, and a damaged index
      // an error.
      std::int64_t value = 0;
      h5::read_rows(dataset, schema::Type::kInt64, row, 1, &value);
    } else if (!has_its_checksum(chunk)) {
      throw h5::Error("the file system did not keep what was written: " + name +
                      " fails its checksum from row " + std::to_string(row));
    }
  }
}

}  // namespace

void read_back(const std::string& path, int share, int shares) {
  // The node's cache would only show what it meant to write.
  if (const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC); fd >= 0) {
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
  }
  const h5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, h5::file_access()), "read back",
                        path);
  int first_share = share;
  for (const schema::Table& table : schema::kTables) {
    for (const schema::Column& column : table.columns) {
      const std::string name = std::string(table.name) + "/" + std::string(column.name);
      if (column.optional && !h5::exists(file, name)) continue;
      // In turn, so that the columns of one chunk are shared out too.
      read_column(file, name, first_share = (first_share + 1) % shares, shares);
    }
  }
}

}  // namespace rankscope::write
