// HDF5's deflate filter cannot be replaced through its API, but it compresses through zlib's
// compress2(), and a program that defines that function gets its own called. libdeflate writes the
// same format faster: performance.md has the figure. With an HDF5 that does otherwise, only the
// speed is lost.
#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <memory>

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

}  // namespace

extern "C" [[gnu::visibility("default")]] int compress2(unsigned char* packed,
                                                        unsigned long* packed_bytes,
                                                        const unsigned char* plain,
                                                        unsigned long plain_bytes, int level) {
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
