// Reads a column that is packed as rankscope packs them: shuffled, deflated and checksummed. With
// libdeflate that takes about half the time of HDF5's own filters.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "hdf5io/h5/h5.hpp"

struct libdeflate_decompressor;

namespace rankscope::read {

class PackedColumn {
 public:
  // Null for a column of another layout, or whose values are not stored as `type`.
  static std::unique_ptr<PackedColumn> open(hid_t dataset, hid_t type);

  // False if a chunk is absent or damaged, which HDF5 is better at explaining.
  bool read(std::int64_t first, std::size_t count, void* values);

 private:
  PackedColumn(hid_t dataset, std::size_t chunk_rows, std::size_t value_bytes);
  bool inflate(hsize_t first_row);

  hid_t dataset_;
  std::size_t chunk_rows_, value_bytes_;
  std::vector<unsigned char> packed_, shuffled_;
  hsize_t shuffled_row_ = HSIZE_UNDEF;  // where the chunk in `shuffled_` starts
  std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater_;
};

}  // namespace rankscope::read
