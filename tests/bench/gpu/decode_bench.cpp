// The agent's side: gpu_decode_bench STEPS. Prints each case's nanoseconds per record.
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/support/decoder_rig.hpp"

namespace rankscope::drain {
namespace {

constexpr std::uint32_t kKernels = 100;
constexpr std::uint32_t kLaunch = kKernels;
constexpr std::uint32_t kStepsPerBuffer = 4096;

struct CountingRig : DecoderRig {
  using DecoderRig::append;
  void append(const spool::Event& event) override {
    ++count;
    joined += event.correlation >= 0 && event.phase >= 0 ? 1 : 0;
  }

  std::int64_t count = 0, joined = 0;
};

void add_range(Tape& tape, std::uint64_t step) {
  tape.header(wire::kNvtxPush, 0, step * 1000, "aten::op_" + std::to_string(step % kKernels));
  tape.header(wire::kNvtxPop, 0, step * 1000 + 900);
}

// As CUPTI gives them: a buffer at a time, after the ranges, and each kernel before its launch.
void add_buffer(Tape& tape, std::uint32_t first_step) {
  tape.gpu_name(kLaunch, wire::GpuCategory::kRuntimeCall, "cudaLaunchKernel_v7000");
  for (std::uint32_t id = 0; id < kKernels; ++id) {
    tape.gpu_name(id, wire::GpuCategory::kKernel, "_Z9kernel_" + std::to_string(100 + id) + "v");
  }
  for (std::uint32_t step = first_step; step < first_step + kStepsPerBuffer; ++step) {
    const std::int64_t time_ns = std::int64_t{step} * 1000;
    const auto ticks = static_cast<std::uint64_t>(time_ns);
    wire::GpuKernel kernel{{{wire::kGpuKernel, 0, 0, step % kKernels, ticks},
                            {time_ns + 2000, time_ns + 2500},
                            -1,
                            step + 1,
                            0,
                            step % 2}};
    kernel.grid[0] = static_cast<int>(step % kKernels);
    tape.add(kernel).add(wire::GpuCall{{wire::kGpuCall, 0, 0, kLaunch, ticks},
                                       {time_ns + 100, time_ns + 800},
                                       step + 1,
                                       DecoderRig::kPid});
  }
}

bool measure(const char* label, std::uint32_t buffers, bool with_gpu) {
  CountingRig rig;
  if (with_gpu) rig.play(Tape().start_gpu());
  std::int64_t taken_ns = 0;
  for (std::uint32_t first = 0; first < buffers * kStepsPerBuffer; first += kStepsPerBuffer) {
    Tape ranges;
    Tape activity;
    for (std::uint32_t step = 0; step < kStepsPerBuffer; ++step) add_range(ranges, first + step);
    if (with_gpu) {
      rig.play(ranges);
      add_buffer(activity, first);
    }
    taken_ns -= wire::clock_ns(CLOCK_THREAD_CPUTIME_ID);
    rig.play(with_gpu ? activity : ranges);
    taken_ns += wire::clock_ns(CLOCK_THREAD_CPUTIME_ID);
  }
  rig.finish(INT64_MAX / 2);
  const std::int64_t steps = std::int64_t{buffers} * kStepsPerBuffer;
  std::printf("%s\t%f\n", label, static_cast<double>(taken_ns) / static_cast<double>(2 * steps));
  return with_gpu ? rig.count == 3 * steps && rig.joined == 2 * steps : rig.count == steps;
}

}  // namespace
}  // namespace rankscope::drain

int main(int argc, char** argv) {
  using namespace rankscope::drain;
  const std::uint32_t buffers = (argc > 1 ? std::atoi(argv[1]) : 0) / kStepsPerBuffer + 1;
  return measure("NVTX records decoded in the agent", buffers, false) &&
                 measure("GPU records decoded and joined in the agent", buffers, true)
             ? 0
             : 1;
}
