// HDF5's deflate filter cannot be replaced through its API, but it compresses through zlib's
// compress2(), and a program that defines that function gets its own called. Two libraries write
// the same format faster: ISA-L takes level 1, and libdeflate the levels that search for repeats.
// With an HDF5 that does otherwise, only the speed is lost.
#include <isa-l/igzip_lib.h>
#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace {

constexpr int kOk = 0;
constexpr int kNoRoom = -5;
constexpr int kDefaultLevel = 6;
constexpr int kHighestLevel = 9;

struct Free {
  void operator()(libdeflate_compressor* compressor) const {
    libdeflate_free_compressor(compressor);
  }
};

libdeflate_compressor* compressor_for(int level) {
  thread_local std::array<std::unique_ptr<libdeflate_compressor, Free>, kHighestLevel + 1> made;
  if (!made[level]) made[level].reset(libdeflate_alloc_compressor(level));
  return made[level].get();
}

// Gives how many bytes it wrote, or 0 if they do not fit.
std::size_t compress_quickly(std::span<const unsigned char> plain,
                             std::span<unsigned char> packed) {
  // Each byte of a shuffled column's values has other odds, and so needs a code of its own.
  constexpr std::size_t kPieces = 8, kSmallestPiece = 4 << 10;
  constexpr std::array<unsigned char, 2> kHeader = {0x78, 0x01};
  constexpr std::size_t kChecksumBytes = 4;
  if (plain.empty() || packed.size() <= kHeader.size() + kChecksumBytes ||
      packed.size() > UINT32_MAX)
    return 0;
  thread_local const auto stream = std::make_unique<isal_zstream>();
  thread_local std::vector<std::uint8_t> tables(ISAL_DEF_LVL2_DEFAULT);
  const std::size_t piece = std::max((plain.size() + kPieces - 1) / kPieces, kSmallestPiece);
  unsigned char* out = std::ranges::copy(kHeader, packed.data()).out;
  const unsigned char* const end = packed.data() + packed.size() - kChecksumBytes;
  for (std::size_t done = 0; done < plain.size(); done += piece) {
    isal_deflate_stateless_init(stream.get());
    stream->level = 2;
    stream->level_buf = tables.data();
    stream->level_buf_size = tables.size();
    stream->flush = FULL_FLUSH;
    stream->end_of_stream = done + piece >= plain.size() ? 1 : 0;
    stream->next_in = const_cast<unsigned char*>(&plain[done]);
    stream->avail_in = std::min(piece, plain.size() - done);
    stream->next_out = out;
    stream->avail_out = end - out;
    if (isal_deflate_stateless(stream.get()) != COMP_OK) return 0;
    out = stream->next_out;
  }
  const std::uint32_t checksum = libdeflate_adler32(1, plain.data(), plain.size());
  for (const int shift : {24, 16, 8, 0}) *out++ = static_cast<unsigned char>(checksum >> shift);
  return out - packed.data();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int compress2(unsigned char* packed,
                                                        unsigned long* packed_bytes,
                                                        const unsigned char* plain,
                                                        unsigned long plain_bytes, int level) {
  // A column with one value throughout needs no search.
  constexpr std::size_t kValueBytes = 8;
  const bool is_quick = level == 1 || (plain_bytes > kValueBytes &&
                                       std::equal(plain + kValueBytes, plain + plain_bytes, plain));
  if (const std::size_t bytes =
          is_quick ? compress_quickly({plain, plain_bytes}, {packed, *packed_bytes}) : 0) {
    *packed_bytes = bytes;
    return kOk;
  }
  // Noise can grow past the caller's buffer, which is sized for zlib. Stored as it is, it fits.
  for (const int attempt : {level < 0 ? kDefaultLevel : std::min(level, kHighestLevel), 0}) {
    libdeflate_compressor* const compressor = compressor_for(attempt);
    if (compressor == nullptr) continue;
    if (const std::size_t bytes =
            libdeflate_zlib_compress(compressor, plain, plain_bytes, packed, *packed_bytes)) {
      *packed_bytes = bytes;
      return kOk;
    }
  }
  return kNoRoom;
}
