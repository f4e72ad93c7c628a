#include "runtime/spool/compression.hpp"

#include <zstd.h>

#include <memory>
#include <new>

#include "runtime/spool/file.hpp"

namespace rankscope::spool {
namespace {

constexpr int kRepetitiveLevel = 1;

}  // namespace

void append_frame(std::string& packed, std::string_view bytes, Content content) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  // Jitter in times has no repeats to find, and the lowest level skips the search.
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel,
                         content == Content::kNoise ? ZSTD_minCLevel() : kRepetitiveLevel);
  const std::size_t start = packed.size();
  packed.resize(start + ZSTD_compressBound(bytes.size()));
  const std::size_t size = ZSTD_compress2(context.get(), packed.data() + start,
                                          packed.size() - start, bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) {
    throw std::runtime_error(std::string("cannot compress: ") + ZSTD_getErrorName(size));
  }
  packed.resize(start + size);
}

std::string take_frame(std::string_view& packed, std::size_t limit, std::size_t padding) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  const std::size_t stored = ZSTD_findFrameCompressedSize(packed.data(), packed.size());
  const unsigned long long size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (ZSTD_isError(stored) != 0 || size > limit) throw Damaged("it is cut short or overwritten");
  std::string bytes(size + padding, '\0');
  if (ZSTD_decompressDCtx(context.get(), bytes.data(), size, packed.data(), stored) != size) {
    throw Damaged("its checksum is wrong");
  }
  packed.remove_prefix(stored);
  return bytes;
}

}  // namespace rankscope::spool
