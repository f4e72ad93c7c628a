// Known work for the simulated GPU: simulated_gpu SCENE [COUNT]
#include <cuda_runtime_api.h>
#include <cupti_activity.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

namespace {

void launch(const char* name, std::uint64_t ns, cudaStream_t stream = nullptr, dim3 grid = 1,
            dim3 block = 1, std::size_t shared_bytes = 0) {
  void* arguments[] = {&ns};
  cudaLaunchKernel(name, grid, block, arguments, shared_bytes, stream);
}

template <typename Body>
void in_range(const char* name, const Body& body) {
  nvtxRangePushA(name);
  body();
  nvtxRangePop();
}

// One of everything, each with numbers of its own.
void fields(int /*count*/) {
  void* memory = nullptr;
  cudaStream_t stream = nullptr;
  cudaMalloc(&memory, 5'000'000'000);
  cudaStreamCreate(&stream);
  in_range("work", [&] {
    launch("_Z4axpyIfEvPT_i", 2'000'000, stream, {2, 3, 4}, {5, 6, 7}, 1024);
    cudaMemcpyAsync(memory, memory, 1001, cudaMemcpyHostToDevice, stream);
    cudaMemcpyAsync(memory, memory, 1002, cudaMemcpyDeviceToHost, stream);
    cudaMemcpyAsync(memory, memory, 1003, cudaMemcpyDeviceToDevice, stream);
    cudaMemcpyPeerAsync(memory, 1, memory, 0, 1004, stream);
    cudaMemsetAsync(memory, 0, 1005, stream);
    cudaStreamSynchronize(stream);
  });
  cudaGetLastError();
  cudaSetDevice(1);
  launch("plain_\xff", 3000);
  cudaDeviceSynchronize();
  cudaFree(memory);
}

// Kernel "kN" is launched in range "rN", for more names than the recorder has slots.
void many(int count) {
  for (int index = 0; index < count; ++index) {
    const std::string number = std::to_string(index % 700);
    in_range(("r" + number).c_str(), [&] { launch(("k" + number).c_str(), 1000); });
  }
  cudaDeviceSynchronize();
}

void threads(int count) {
  const auto launch_all = [&](const char* name) {
    for (int index = 0; index < count; ++index) launch(name, 1000);
  };
  in_range("backward", [&] {
    std::thread without_range(launch_all, "borrowed");
    std::thread with_range([&] { in_range("loader", [&] { launch_all("own"); }); });
    without_range.join();
    with_range.join();
  });
  cudaDeviceSynchronize();
}

// More calls than the agent remembers lie between a launch and the end of its kernel.
void polling(int count) {
  in_range("launch", [] { launch("slow", 500'000'000); });
  for (int index = 0; index < count; ++index) cudaSetDevice(0);
  cudaDeviceSynchronize();
}

// The GPU works for a fifth of each step, and is idle while the host prepares the next.
void idle(int count) {
  for (int step = 0; step < count; ++step) {
    in_range("prepare", [] { usleep(8000); });
    in_range("compute", [] {
      launch("_Z5solvev", 2'000'000);
      cudaDeviceSynchronize();
    });
  }
}

// The GPU is never idle, so no flush finds the newest buffer complete.
void killed_while_busy(int count) {
  for (int index = 0; index < count; ++index) launch("busy", 1000);
  launch("endless", 100'000'000'000);
  sleep(3);
  raise(SIGKILL);
}

// The child makes enough calls to fill the buffer that it inherited.
void forks(int count) {
  launch("before", 1000);
  cudaDeviceSynchronize();
  if (fork() == 0) {
    alarm(5);  // The stand-in's lock may have been taken at the fork.
    in_range("child", [] {});
    for (int index = 0; index < count; ++index) cudaSetDevice(0);
    std::exit(0);
  }
  wait(nullptr);
  launch("after", 1000);
  cudaDeviceSynchronize();
}

// As a profiler with a copy of CUPTI linked into it does, unseen by the recorder's dlsym().
// With a count of 1 it also brings its own clock.
void takes_over(int count) {
  launch("before", 1000);
  usleep(1'000'000);
  void* cupti = dlopen(std::getenv("RANKSCOPE_CUPTI_LIBRARY"), RTLD_NOW | RTLD_NOLOAD);
  const auto unseen =
      reinterpret_cast<decltype(&dlsym)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym"));
  const auto register_callbacks = reinterpret_cast<decltype(&cuptiActivityRegisterCallbacks)>(
      unseen(cupti, "cuptiActivityRegisterCallbacks"));
  register_callbacks(
      [](std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
        *buffer = static_cast<std::uint8_t*>(std::malloc(*bytes = 65536));
        *max_records = 0;
      },
      [](CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t, std::size_t) {
        std::free(buffer);
      });
  const auto register_clock = reinterpret_cast<decltype(&cuptiActivityRegisterTimestampCallback)>(
      unseen(cupti, "cuptiActivityRegisterTimestampCallback"));
  if (count == 1) register_clock([]() -> std::uint64_t { return 1; });
  launch("after", 1000);
  usleep(1'000'000);
}

void queries(int count) {
  for (int index = 0; index < count; ++index) cudaStreamQuery(nullptr);
  cudaStreamSynchronize(nullptr);
}

void slow_kernel(int milliseconds) {
  launch("before", 1000);
  launch("slow", milliseconds * 1'000'000ULL);
  cudaDeviceSynchronize();
  launch("after", 1000);
  cudaDeviceSynchronize();
}

void faults(int count) {
  for (int index = 0; index < count; ++index) launch("innocent", 60'000'000'000);
  launch("stray", 1000);
  cudaDeviceSynchronize();
}

// Calls go on through several limits of gpu-stall, with nothing on the GPU.
void hangs_after_a_pause(int /*count*/) {
  for (int index = 0; index < 30; ++index) {
    cudaSetDevice(0);
    usleep(50'000);
  }
  launch("before", 1000);
  cudaDeviceSynchronize();
  usleep(500'000);
  killed_while_busy(0);
}

void leaves_abruptly(int count) {
  many(count);
  std::puts("played leaves-abruptly");
  std::fflush(stdout);
  _exit(0);
}

// The middle third is the second range "chosen", and lies between cudaProfilerStart and
// cudaProfilerStop.
void thirds(int count) {
  const auto work = [count](const char* name) {
    for (int index = 0; index < count; ++index) launch(name, 1000);
    cudaDeviceSynchronize();
  };
  in_range("chosen", [&] { work("skipped"); });
  cudaProfilerStart();
  in_range("chosen", [&] { work("inside"); });
  cudaProfilerStop();
  sleep(2);
  work("afterwards");
}

struct Scene {
  std::string_view name;
  void (*play)(int count);
};
constexpr Scene kScenes[] = {{"fields", fields},
                             {"many", many},
                             {"threads", threads},
                             {"polling", polling},
                             {"idle", idle},
                             {"killed-while-busy", killed_while_busy},
                             {"forks", forks},
                             {"takes-over", takes_over},
                             {"queries", queries},
                             {"slow-kernel", slow_kernel},
                             {"leaves-abruptly", leaves_abruptly},
                             {"faults", faults},
                             {"hangs-after-a-pause", hangs_after_a_pause},
                             {"thirds", thirds}};

}  // namespace

int main(int argc, char** argv) {
  for (const Scene& scene : kScenes) {
    if (argc < 2 || scene.name != argv[1]) continue;
    int devices = 0;
    errno = EDOM;
    cudaGetDeviceCount(&devices);
    const bool kept_errno = errno == EDOM;
    scene.play(argc > 2 ? std::atoi(argv[2]) : 100);
    std::printf("played %s%s\n", argv[1], kept_errno ? "" : ", but errno changed");
    return 0;
  }
  std::fputs("usage: simulated_gpu SCENE [COUNT]\n", stderr);
  return 2;
}
