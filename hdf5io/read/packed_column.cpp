#include "hdf5io/read/packed_column.hpp"

#include <libdeflate.h>

#include <algorithm>

namespace rankscope::read {
namespace {

constexpr std::size_t kLargestChunkBytes = std::size_t{8} << 20;

// A shuffled chunk has the first bytes of all values, then the second, and so on.
template <std::size_t kBytes>
void unshuffle(const unsigned char* __restrict from, std::size_t stride, std::size_t count,
               unsigned char* __restrict to) {
  for (std::size_t row = 0; row < count; ++row) {
#pragma GCC unroll 8
    for (std::size_t byte = 0; byte < kBytes; ++byte)
      to[row * kBytes + byte] = from[byte * stride + row];
  }
}

}  // namespace

PackedColumn::PackedColumn(hid_t dataset, std::size_t chunk_rows, std::size_t value_bytes)
    : dataset_(dataset),
      chunk_rows_(chunk_rows),
      value_bytes_(value_bytes),
      inflater_(libdeflate_alloc_decompressor(), libdeflate_free_decompressor) {}

std::unique_ptr<PackedColumn> PackedColumn::open(hid_t dataset, hid_t type) {
  constexpr H5Z_filter_t kFilters[] = {H5Z_FILTER_SHUFFLE, H5Z_FILTER_DEFLATE,
                                       H5Z_FILTER_FLETCHER32};
  const h5::Handle creation(H5Dget_create_plist(dataset), "open a column");
  const h5::Handle stored(H5Dget_type(dataset), "open a column");
  hsize_t rows = 0;
  if (H5Pget_layout(creation) != H5D_CHUNKED || H5Pget_chunk(creation, 1, &rows) != 1 ||
      rows == 0 || rows > kLargestChunkBytes / H5Tget_size(type) || H5Tequal(stored, type) <= 0 ||
      H5Pget_nfilters(creation) != std::ssize(kFilters)) {
    return nullptr;
  }
  for (unsigned index = 0; index < std::size(kFilters); ++index) {
    if (H5Pget_filter2(creation, index, nullptr, nullptr, nullptr, 0, nullptr, nullptr) !=
        kFilters[index])
      return nullptr;
  }
  return std::unique_ptr<PackedColumn>(new PackedColumn(dataset, rows, H5Tget_size(type)));
}

// The deflated stream has a checksum of its own, so the one that follows it is not needed.
bool PackedColumn::inflate(hsize_t first_row) {
  shuffled_row_ = HSIZE_UNDEF;
  shuffled_.resize(chunk_rows_ * value_bytes_);
  hsize_t bytes = 0;
  std::uint32_t skipped_filters = 0;
  if (!inflater_ || H5Dget_chunk_storage_size(dataset_, &first_row, &bytes) < 0 || bytes == 0 ||
      bytes > 2 * kLargestChunkBytes) {
    return false;
  }
  packed_.resize(bytes);
  if (H5Dread_chunk(dataset_, H5P_DEFAULT, &first_row, &skipped_filters, packed_.data()) < 0 ||
      skipped_filters != 0 ||
      libdeflate_zlib_decompress(inflater_.get(), packed_.data(), packed_.size(), shuffled_.data(),
                                 shuffled_.size(), nullptr) != LIBDEFLATE_SUCCESS) {
    return false;
  }
  shuffled_row_ = first_row;
  return true;
}

bool PackedColumn::read(std::int64_t first, std::size_t count, void* values) {
  auto* to = static_cast<unsigned char*>(values);
  for (auto row = static_cast<hsize_t>(first); count > 0;) {
    const std::size_t offset = row % chunk_rows_;
    if (row - offset != shuffled_row_ && !inflate(row - offset)) return false;
    const std::size_t rows = std::min(count, chunk_rows_ - offset);
    (value_bytes_ == 8 ? unshuffle<8> : unshuffle<4>)(&shuffled_[offset], chunk_rows_, rows, to);
    to += rows * value_bytes_;
    row += rows;
    count -= rows;
  }
  return true;
}

}  // namespace rankscope::read
