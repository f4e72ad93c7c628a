// A program that profiles itself for a while, as one with torch.profiler does: simulated_rival
// [first]. It prints how many kernels its own profiler saw. With "first", that starts before CUDA.
#include <cuda_runtime_api.h>
#include <cupti.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

int kernels_seen = 0;

void launch(const char* name, int count) {
  std::uint64_t ns = 1000;
  void* arguments[] = {&ns};
  for (int index = 0; index < count; ++index) cudaLaunchKernel(name, 1, 1, arguments, 0, nullptr);
  cudaDeviceSynchronize();
}

void give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(*bytes = 1 << 20));
  *max_records = 0;
}

void take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*bytes*/, std::size_t used) {
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      std::abort();  // It asked for no other.
    ++kernels_seen;
  }
  std::free(buffer);
}

}  // namespace

int main(int count, char** /*words*/) {
  if (count == 1) launch("before", 10);
  CUpti_SubscriberHandle handle = nullptr;
  const CUpti_CallbackFunc ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {
  };
  if (cuptiSubscribe(&handle, ignore, nullptr) != CUPTI_SUCCESS) return 1;
  cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  launch("during", 7);
  cuptiUnsubscribe(handle);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  std::printf("%d\n", kernels_seen);
  return 0;
}
