// What no run can be made to show at will: lost records, every order of arrival, and the bounds.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "runtime/drain/gpu/names.hpp"
#include "tests/support/decoder_rig.hpp"

namespace rankscope::drain {
namespace {

using wire::GpuCategory;
constexpr std::uint32_t kPid = DecoderRig::kPid;
enum NameId : std::uint32_t { kLaunch = 1, kInner, kOverhead, kKernel };

Tape gpu_tape() {
  Tape tape;
  tape.start_gpu()
      .gpu_name(kLaunch, GpuCategory::kRuntimeCall, "cudaLaunchKernel_v7000")
      .gpu_name(kInner, GpuCategory::kDriverCall, "cuModuleLoad")
      .gpu_name(kOverhead, GpuCategory::kOverhead, "overhead")
      .gpu_name(kKernel, GpuCategory::kKernel, "kernel");
  return tape;
}

wire::GpuCall call(NameId name, wire::GpuSpan span, std::uint32_t correlation) {
  return {{.kind = wire::kGpuCall, .value = name}, span, correlation, kPid};
}

wire::GpuWork work(std::uint32_t correlation) {
  return {{.kind = wire::kGpuWork, .value = kKernel}, {500, 600}, -1, correlation};
}

std::map<std::string, std::int64_t> self_times(DecoderRig& rig) {
  std::map<std::string, std::int64_t> times;
  const spool::Catalog& catalog = rig.recording.catalog();
  for (const SummaryRow& total : catalog.totals) {
    times[catalog.names[total.name].text] = total.self_ns;
  }
  return times;
}

TEST(NvtxDecoder, PairsPopsWithPushesAcrossLostRecords) {
  DecoderRig rig;
  Tape tape;
  tape.header(wire::kNvtxPush, 0, 10, "outer").header(wire::kNvtxPush, 1, 20, "pop lost");
  tape.header(wire::kNvtxPush, 1, 30, "whole").header(wire::kNvtxPop, 2, 35);  // Its push was lost.
  tape.header(wire::kNvtxPop, 1, 40).header(wire::kNvtxPop, 0, 50);
  ASSERT_EQ(rig.play(tape), 0);
  std::vector<std::tuple<std::int64_t, std::int64_t, int>> ranges;
  ranges.reserve(rig.events.size());
  for (const auto& event : rig.events) {
    ranges.emplace_back(event.start_ns, event.duration_ns, event.flags);
  }
  EXPECT_EQ(ranges, (decltype(ranges){{20, 10, spool::kUnfinished}, {30, 10, 0}, {10, 40, 0}}));
}

TEST(NvtxDecoder, NumbersTheCollectivesOfAProcessWithSeveralGpus) {
  struct Mark {
    wire::RecordHeader header{wire::kNvtxMark, wire::kNvtxHasDetails, 0, wire::nvtx_place(1)};
    wire::NvtxDetails details;
  };
  DecoderRig rig;
  Tape tape;
  tape.add(wire::NvtxDefinition{{.kind = wire::kNvtxDomain, .value = 1}}, "NCCL");
  tape.add(Mark{.details = {.comm = 9, .local_devices = 2}}, "ncclCommInitAll");
  for (int index = 0; index < 4; ++index) {
    tape.add(Mark{.details = {.comm = 9, .bytes = 8}}, "ncclAllReduce");
  }
  ASSERT_EQ(rig.play(tape), 0);
  std::vector<int> sequences(rig.events.size());
  std::ranges::transform(rig.events, sequences.begin(), &spool::Event::sequence);
  EXPECT_EQ(sequences, (std::vector{-1, 0, 0, 1, 1}));
  EXPECT_EQ(rig.recording.catalog().comms.at(0).member_count, 2);
}

TEST(GpuDecoder, SelfTimesAreTheSameInEveryOrder) {
  const std::array calls{call(kLaunch, {100, 200}, 1), call(kInner, {110, 170}, 2),
                         call(kOverhead, {120, 130}, 0), call(kOverhead, {180, 185}, 0)};
  std::array order{0, 1, 2, 3};
  do {
    DecoderRig rig;
    Tape tape = gpu_tape();
    tape.header(wire::kNvtxPush, 0, 50, "range").header(wire::kNvtxPop, 0, 250);
    for (const int index : order) tape.add(calls[index]);
    ASSERT_EQ(rig.play(tape), 0);
    rig.finish(300);
    EXPECT_EQ(
        self_times(rig),
        (std::map<std::string, std::int64_t>{
            {"range", 100}, {"cudaLaunchKernel", 35}, {"cuModuleLoad", 50}, {"overhead", 15}}));
  } while (std::ranges::next_permutation(order).found);
}

TEST(GpuDecoder, JoinsAcrossTheWrapOfCuptisIds) {
  DecoderRig rig;
  Tape tape = gpu_tape();
  tape.add(work(1)).add(call(kLaunch, {1, 2}, UINT32_MAX)).add(call(kLaunch, {3, 4}, 1));
  ASSERT_EQ(rig.play(tape.add(work(UINT32_MAX))), 0);
  rig.finish(1000);
  ASSERT_EQ(rig.events.size(), 4);
  EXPECT_EQ(rig.events[2].correlation, rig.events[0].correlation);
  EXPECT_EQ(rig.events[3].correlation, rig.events[1].correlation);
  EXPECT_NE(rig.events[0].correlation, rig.events[1].correlation);
}

TEST(GpuDecoder, WorkWithoutALaunchWaitsInBoundedMemoryAndIsKept) {
  constexpr std::uint32_t kCount = 150'000;
  DecoderRig rig;
  Tape tape = gpu_tape();
  for (std::uint32_t id = 1; id <= kCount; ++id) tape.add(work(id));
  ASSERT_EQ(rig.play(tape), 0);
  EXPECT_GT(rig.events.size(), kCount / 2);
  EXPECT_LT(rig.events.size(), kCount);
  rig.gpu->pass_ended(60'000'000'000);
  EXPECT_EQ(rig.events.size(), kCount);
}

TEST(GpuDecoder, RefusesAnEventWhoseNameWasLost) {
  DecoderRig rig;
  wire::GpuWork stranger = work(0);
  stranger.header.value += wire::kGpuNameSlots;
  EXPECT_EQ(rig.play(gpu_tape().add(stranger)), 1);
  EXPECT_TRUE(rig.events.empty());
}

TEST(GpuDecoder, NamesCallsAsTheProgrammerWroteThem) {
  for (const auto& [given, wanted] : {std::pair{"cudaMemcpy_ptds_v7000", "cudaMemcpy"},
                                      {"__cudaLaunchKernel_ptsz_v13000", "cudaLaunchKernel"},
                                      {"cuMemcpyHtoDAsync_v2_ptsz", "cuMemcpyHtoDAsync"},
                                      {"cuStreamWaitValue32", "cuStreamWaitValue32"}}) {
    EXPECT_EQ(gpu_name(GpuCategory::kDriverCall, given).text, wanted);
  }
  EXPECT_EQ(gpu_name(GpuCategory::kKernel, "f").text, "f");  // not "float"
}

TEST(Decoders, EmitOnlySoundEventsFromRandomRecords) {
  struct Junk {
    wire::RecordHeader header;
    std::array<std::uint32_t, 24> words;
  };
  std::mt19937 random(1);
  const auto word = [&]() -> std::uint32_t { return random() % 8 == 0 ? random() : random() % 5; };
  DecoderRig rig;
  Tape tape = gpu_tape();
  for (std::uint64_t ticks = 1; ticks < 20'000; ++ticks) {
    const int first = random() % 2 == 0 ? wire::kFirstNvtxKind : wire::kFirstGpuKind;
    Junk junk{{static_cast<std::uint8_t>(first + random() % 12), static_cast<std::uint8_t>(word()),
               0, word(), ticks}};
    std::ranges::generate(junk.words, word);
    random() % 4 == 0 ? tape.add(junk.header) : tape.add(junk);
  }
  EXPECT_GT(rig.play(tape), 0);
  rig.finish(20'000);
  const spool::Catalog& catalog = rig.recording.catalog();
  EXPECT_GT(rig.events.size(), 1000);
  EXPECT_TRUE(std::ranges::all_of(rig.events, [&](const spool::Event& event) {
    return event.duration_ns >= 0 && event.name >= 0 && event.name < std::ssize(catalog.names) &&
           event.track < std::ssize(catalog.tracks) && event.phase < std::ssize(catalog.phases);
  }));
}

}  // namespace
}  // namespace rankscope::drain
