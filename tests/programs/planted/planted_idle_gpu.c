// A simulated GPU idles while the host loads each batch. Prints the nanoseconds spent loading.
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

#include "phase.h"

int main(void) {
  const dim3 one = {1, 1, 1};
  uint64_t kernel_ns = 40000000;
  long loading_ns = 0;
  for (int batch = 0; batch < 10; ++batch) {
    loading_ns -= now_ns();
    phase("load batch", 60);
    loading_ns += now_ns();
    cudaLaunchKernel("train", one, one, (void*[]){&kernel_ns}, 0, NULL);
    cudaDeviceSynchronize();
  }
  printf("%ld\n", loading_ns);
}
