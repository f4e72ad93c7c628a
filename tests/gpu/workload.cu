// Known CUDA work for tests/gpu/check: workload SCENE. It prints lines of "KEY VALUE".
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <thread>

// As in cuda_profiler_api.h, which some installations lack.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

#define CHECK(call) check(call, #call)

static void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(result));
  exit(1);
}

__device__ unsigned long long timer_ns() {
  unsigned long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void spin(unsigned long long ns) {
  const unsigned long long start = timer_ns();
  while (timer_ns() - start < ns) {
  }
}

__global__ void tick(unsigned long long) {}
__global__ void node(unsigned long long) {}
__global__ void stray(unsigned long long address) { *reinterpret_cast<int*>(address) = 0; }

struct Range {
  explicit Range(const char* name) { nvtxRangePushA(name); }
  ~Range() { nvtxRangePop(); }
};

static void run_ticks(int count) {
  for (int index = 0; index < count; ++index) tick<<<1, 1>>>(0);
  CHECK(cudaDeviceSynchronize());
}

static void print_device() {
  cudaDeviceProp device;
  CHECK(cudaGetDeviceProperties(&device, 0));
  printf("model %s\nuuid ", device.name);
  for (const char byte : device.uuid.bytes) printf("%02x", byte & 0xff);
  printf("\n");
}

static void launch_on_two_streams(cudaStream_t first, cudaStream_t second) {
  const Range range("launches");
  for (int index = 0; index < 1000; ++index) {
    tick<<<dim3(2, 3, 4), dim3(32, 2, 1), 256, index % 2 == 0 ? first : second>>>(0);
  }
  CHECK(cudaGetLastError());
}

static void copy(cudaStream_t stream) {
  const Range range("copies");
  const size_t bytes = 1 << 20;
  static char host[bytes];
  void* source = nullptr;
  void* target = nullptr;
  CHECK(cudaMalloc(&source, bytes));
  CHECK(cudaMalloc(&target, bytes));
  CHECK(cudaMemcpyAsync(source, host, bytes, cudaMemcpyHostToDevice, stream));
  CHECK(cudaMemcpyAsync(target, source, bytes / 2, cudaMemcpyDeviceToDevice, stream));
  CHECK(cudaMemcpyAsync(host, target, bytes / 4, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaMemsetAsync(target, 1, bytes / 8, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaFree(source));
  CHECK(cudaFree(target));
}

// The first spin keeps the stream busy, so that the events hold the second and nothing else.
static void spin_between_events(cudaStream_t stream) {
  cudaEvent_t start, end;
  CHECK(cudaEventCreate(&start));
  CHECK(cudaEventCreate(&end));
  spin<<<1, 1, 0, stream>>>(100000000);
  const Range range("spin");
  CHECK(cudaEventRecord(start, stream));
  spin<<<1, 1, 0, stream>>>(10000000);
  CHECK(cudaEventRecord(end, stream));
  CHECK(cudaStreamSynchronize(stream));
  float ms = 0;
  CHECK(cudaEventElapsedTime(&ms, start, end));
  printf("spin_ns %.0f\n", ms * 1e6);
}

static cudaGraphExec_t capture_graph(cudaStream_t stream, int nodes) {
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int index = 0; index < nodes; ++index) node<<<1, 1, 0, stream>>>(0);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&instance, graph, 0));
  return instance;
}

static void replay_graph(cudaStream_t stream) {
  const cudaGraphExec_t instance = capture_graph(stream, 3);
  const Range range("graph");
  for (int index = 0; index < 5; ++index) CHECK(cudaGraphLaunch(instance, stream));
}

static void known() {
  print_device();
  const Range range("known");
  cudaStream_t first, second;
  CHECK(cudaStreamCreate(&first));
  CHECK(cudaStreamCreate(&second));
  launch_on_two_streams(first, second);
  copy(first);
  spin_between_events(first);
  replay_graph(second);
  CHECK(cudaDeviceSynchronize());
}

static void killed() {
  run_ticks(100);
  sleep(1);
  raise(SIGKILL);
}

// Its first calls are delivered in the pause. All the rest share a buffer with the stuck kernel.
static void stuck() {
  print_device();
  sleep(1);
  run_ticks(10);
  spin<<<1, 1>>>(60000000000ULL);
  alarm(1);
  CHECK(cudaDeviceSynchronize());
}

static void fault() {
  run_ticks(100);
  stray<<<1, 1>>>(8);
  CHECK(cudaDeviceSynchronize());
}

static void busy() {
  spin<<<1, 1>>>(2000000000ULL);
  CHECK(cudaDeviceSynchronize());
}

static void rounds() {
  for (int round = 1; round <= 5; ++round) {
    usleep(300000);
    const Range range("round");
    run_ticks(10 * round);
  }
}

static void threads() {
  std::thread workers[8];
  for (std::thread& worker : workers) {
    worker = std::thread([] {
      const Range range("worker");
      cudaStream_t stream;
      CHECK(cudaStreamCreate(&stream));
      for (int index = 0; index < 5000; ++index) tick<<<1, 1, 0, stream>>>(0);
      CHECK(cudaStreamSynchronize(stream));
    });
  }
  for (std::thread& worker : workers) worker.join();
}

static void unsynchronised() {
  run_ticks(100);
  spin<<<1, 1>>>(3000000000ULL);
}

static void reset() {
  run_ticks(100);
  CHECK(cudaDeviceReset());
  run_ticks(50);
}

static void forks() {
  run_ticks(100);
  if (fork() == 0) {
    nvtxMarkA("in the child");
    exit(0);
  }
  wait(nullptr);
  run_ticks(50);
}

static void window() {
  run_ticks(100);
  usleep(10000);
  CHECK(cudaProfilerStart());
  run_ticks(20);
  CHECK(cudaProfilerStop());
  usleep(10000);
  run_ticks(100);
}

// As PyTorch's watchdog ends a rank whose GPU is stuck.
static void hang() {
  run_ticks(100);
  spin<<<1, 1>>>(60000000000ULL);
  tick<<<1, 1>>>(0);
  sleep(2);
  abort();
}

// One GPU is enough for a communicator, and a send to itself makes NCCL launch a kernel. NCCL is
// loaded by name, so that the rest needs none.
static void nccl() {
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  void* comm = nullptr;
  const auto call = [&](const char* name, auto... arguments) {
    return reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(library, name))(arguments...);
  };
  const bool works = library != nullptr && call("ncclCommInitAll", &comm, 1, nullptr) == 0;
  printf("nccl %d\n", works);
  if (!works) return;
  const size_t count = 1 << 18;
  const int float32 = 7, sum = 0;
  void* source = nullptr;
  void* target = nullptr;
  cudaStream_t stream;
  CHECK(cudaMalloc(&source, count * sizeof(float)));
  CHECK(cudaMalloc(&target, count * sizeof(float)));
  CHECK(cudaStreamCreate(&stream));
  for (int step = 0; step < 10; ++step) {
    const Range range("step");
    call("ncclAllReduce", source, target, count, float32, sum, comm, stream);
    call("ncclGroupStart");
    call("ncclSend", source, count, float32, 0, comm, stream);
    call("ncclRecv", target, count, float32, 0, comm, stream);
    call("ncclGroupEnd");
  }
  CHECK(cudaDeviceSynchronize());
  call("ncclCommDestroy", comm);
}

template <typename Work>
static void print_time_each(const char* key, int count, const Work& work) {
  timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  work();
  CHECK(cudaDeviceSynchronize());
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%s %.0f\n", key,
         ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count);
}

static void launches() {
  run_ticks(1000);
  print_time_each("launch_ns", 50000, [] { run_ticks(50000); });
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  const cudaGraphExec_t graph = capture_graph(stream, 500);
  CHECK(cudaGraphLaunch(graph, stream));
  CHECK(cudaDeviceSynchronize());
  print_time_each("node_ns", 500 * 100, [&] {
    for (int index = 0; index < 100; ++index) CHECK(cudaGraphLaunch(graph, stream));
  });
}

static void probe() {
  const Range range("probe");
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  printf("gpus %d\nwhy %s\n", result == cudaSuccess ? count : 0, cudaGetErrorString(result));
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*play)();
  } scenes[] = {{"known", known},       {"killed", killed}, {"unsynchronised", unsynchronised},
                {"reset", reset},       {"forks", forks},   {"window", window},
                {"hang", hang},         {"nccl", nccl},     {"probe", probe},
                {"launches", launches}, {"stuck", stuck},   {"fault", fault},
                {"busy", busy},         {"rounds", rounds}, {"threads", threads}};
  for (const auto& scene : scenes) {
    if (argc != 2 || strcmp(scene.name, argv[1]) != 0) continue;
    scene.play();
    return 0;
  }
  fputs("usage: workload SCENE\n", stderr);
  return 2;
}
