// The application's side: gpu_record_bench ranges|cupti COUNT. Prints each case's nanoseconds.
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/support/simulated_cuda/simulation.hpp"

namespace {

template <typename Range>
double time_ranges(int count, const Range& range) {
  const std::uint64_t start_ns = simulated::now_ns(CLOCK_MONOTONIC);
  for (int index = 0; index < count; ++index) range();
  return static_cast<double>(simulated::now_ns(CLOCK_MONOTONIC) - start_ns) / count;
}

// Bursts that fit in the ring give the cost to the caller. A loop of nothing but ranges also waits
// for the agent. This makes 4 * count ranges.
void ranges(int count) {
  constexpr int kBursts = 20;
  nvtxDomainHandle_t domain = nvtxDomainCreateA("bench");
  nvtxEventAttributes_t event{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "compute_forces");
  const auto ascii = [] {
    nvtxRangePushA("compute_forces");
    nvtxRangePop();
  };
  const auto registered = [&] {
    nvtxDomainRangePushEx(domain, &event);
    nvtxDomainRangePop(domain);
  };
  const auto median_burst = [&](const auto& range) {
    std::array<double, kBursts> times{};
    for (double& ns : times) {
      usleep(10'000);
      ns = time_ranges(count / kBursts, range);
    }
    std::ranges::sort(times);
    return times[kBursts / 2];
  };
  time_ranges(count, ascii);  // grows the ring
  std::printf("range with no pause\t%f\n", time_ranges(count, ascii));
  std::printf("range, ASCII\t%f\n", median_burst(ascii));
  std::printf("range, registered string\t%f\n", median_burst(registered));
}

// Only the time inside the recorder's callback counts, which includes the real iterator's.
void cupti(int count) {
  std::uint64_t ns = 1;
  void* arguments[] = {&ns};
  for (int index = 0; index < count; ++index) cudaLaunchKernel("k", 1, 1, arguments, 0, nullptr);
  usleep(300'000);
  std::printf("CUPTI records translated in the application\t%f\n",
              static_cast<double>(simulated::deliveries.cpu_ns) /
                  static_cast<double>(simulated::deliveries.records));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  (std::strcmp(argv[1], "ranges") == 0 ? ranges : cupti)(std::atoi(argv[2]));
  return 0;
}
