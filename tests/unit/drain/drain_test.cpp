#include <gtest/gtest.h>

#include <random>

#include "runtime/agent/clock_sync.hpp"
#include "runtime/drain/ranks.hpp"
#include "tests/support/decoder_rig.hpp"
#include "tests/support/fuzzing.hpp"

namespace rankscope::drain {
namespace {

TEST(Bounds, ThreadsPastTheCapUseTracksInTurnButNeverAtOnce) {
  DecoderRig rig;
  for (std::size_t thread = 1; thread < 2 * kMaxTracks; thread += 2) {
    const Track& first = rig.process.start_thread(1000 + thread);
    ASSERT_NE(&first, &rig.process.start_thread(1001 + thread));
    ASSERT_EQ(&first, &rig.process.thread(1000 + thread));
    rig.process.end_thread(1000 + thread);
    rig.process.end_thread(1001 + thread);
  }
  EXPECT_EQ(rig.recording.catalog().tracks.size(), kMaxTracks + 2);
  EXPECT_EQ(rig.recording.notes().at(0).code, "table-cap");
}

TEST(Bounds, TrafficPastTheCapIsCountedWithoutItsReceiver) {
  DecoderRig rig;
  const int name = rig.recording.name(spool::make_name("mpi", "MPI_Send"));
  rig.window.set_selected(false);
  for (int peer = 0; peer < static_cast<int>(kMaxTrafficPairs) + 10; ++peer) {
    rig.process.emit({.bytes = 1, .name = name, .peer = peer, .role = spool::MessageRole::kSend});
  }
  rig.process.publish();
  const std::vector<TrafficRow>& traffic = rig.recording.catalog().traffic;
  EXPECT_EQ(traffic.size(), kMaxTrafficPairs + 1);
  EXPECT_EQ(std::ranges::find(traffic, kAny, &TrafficRow::dest)->messages, 10);
}

TEST(Chunks, SeededNonsenseNeverBreaksTheReaderOrADecoder) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string input(2 + random() % 2000, '\0');
    // Mostly small numbers, which the decoders accept.
    for (char& byte : input) byte = static_cast<char>(random() % 4 == 0 ? random() : random() % 2);
    ASSERT_TRUE(survives_fuzzing(input));
  }
}

TEST(TickClock, FollowsADriftingCounterThroughAWeek) {
  const auto ticks_at = [](double seconds) {
    return static_cast<std::uint64_t>(3e9 * (seconds + 1e-12 * seconds * seconds));
  };
  TickClock clock;
  for (std::int64_t second = 1; second < 600'000; second += 5) {
    clock.add_point(ticks_at(static_cast<double>(second)), second * 1'000'000'000);
  }
  EXPECT_NEAR(clock.to_ns(ticks_at(599'990.5)), 599'990.5e9, 5);
  EXPECT_NEAR(clock.to_ns(ticks_at(590'000.5)), 590'000.5e9, 5);
  EXPECT_NEAR(clock.to_ns(ticks_at(1000.5)), 1000.5e9, 1e6);  // thinned out by now
  EXPECT_EQ(clock.to_ns(0), 1'000'000'000);
}

TEST(ClockSync, KeepsTheFastestRoundTrip) {
  agent::ClockSync probe;
  std::optional<spool::ClockBurst> burst;
  for (std::int64_t trip = 0; !burst; ++trip) {
    const std::int64_t sent = 1000 * trip;
    const std::int64_t outward = trip == 5 ? 10 : 400;
    const std::int64_t received = sent + outward - 7000;
    burst = probe.add({sent, sent + outward + 50 + 10, received, received + 50, 3});
  }
  EXPECT_EQ(burst->offset_ns, 7000);
  EXPECT_EQ(burst->error_ns, 13);
}

TEST(Window, KeepsWhatOverlapsBothTheBoundsAndACapture) {
  Window window({100, 1000}, options::Capture::parse("cuda"));
  for (const std::int64_t start : {50, 400, 900}) {
    window.set_cuda_profiler(true, start);
    window.set_cuda_profiler(false, start + 200);
  }
  EXPECT_FALSE(window.keeps(60, 90));
  EXPECT_TRUE(window.keeps(240, 300));
  EXPECT_FALSE(window.keeps(300, 350));
  EXPECT_TRUE(window.keeps(300, 700));
  EXPECT_FALSE(window.keeps(1050, 1060));
  const auto kept = window.intervals({0, 950});
  ASSERT_EQ(kept.size(), 3U);
  EXPECT_EQ(kept.front().start_ns, 100);
  EXPECT_EQ(kept.back().end_ns, 950);
}

struct RanksTest : testing::Test, DecoderRig {
  RanksTest() {
    recording.catalog().run.task_count = 4;
    ranks.set_task({{.task = 2}});
  }
  options::Settings settings;
  Ranks ranks{recording, clock, settings};
};

TEST_F(RanksTest, MpiNumbersAScriptAndItsChildren) {
  const Process& script = ranks.add_process({2}, {});
  EXPECT_EQ(script.row().rank, 2);
  ranks.add_process({2}, {}).set_world({3, 4});
  EXPECT_EQ(script.row().rank, 3);
  EXPECT_EQ(ranks.add_process({2}, {}).row().rank, 3);
}

TEST_F(RanksTest, AWorldOfOneLeavesTheTasksNumber) {
  Process& lone = ranks.add_process({2}, {});
  lone.set_world({0, 1});
  EXPECT_EQ(lone.row().rank, 2);
}

TEST_F(RanksTest, ALauncherOfWorkersHasNoRank) {
  const Process& launcher = ranks.add_process({2}, {});
  EXPECT_EQ(ranks.add_process({2, kNone, 9}, {}).row().rank, 9);
  EXPECT_EQ(launcher.row().rank, kNone);
}

TEST(Recording, AFloodOfNamesSharesOneRowAndSaysSo) {
  DecoderRig rig;
  for (std::size_t name = 0; name < kMaxNames + 10; ++name) {
    rig.recording.name({std::to_string(name), "nvtx"});
  }
  const auto& names = rig.recording.catalog().names;
  EXPECT_EQ(names.size(), kMaxNames + 1);
  EXPECT_EQ(names[rig.recording.name({"MPI_Send", "mpi"})].text, "MPI_Send");
  EXPECT_EQ(rig.recording.notes().at(0).code, "table-cap");
}

}  // namespace
}  // namespace rankscope::drain
