// The least that a CUPTI profiler can do: it asks for kernels and their launches, and throws the
// records away. The cost of a launch under rankscope is held against this one's.
#include <cupti.h>

#include <cstdint>
#include <cstdlib>

namespace {

void CUPTIAPI give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(*bytes = 4 << 20));
  *max_records = 0;
}

void CUPTIAPI take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t /*used_bytes*/) {
  std::free(buffer);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): CUDA's name
extern "C" int InitializeInjection() {
  if (cuptiActivityRegisterCallbacks(give_buffer, take_buffer) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_RUNTIME) != CUPTI_SUCCESS) {
    std::abort();
  }
  return 1;
}
