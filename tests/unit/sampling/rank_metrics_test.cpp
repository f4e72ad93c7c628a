#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "runtime/sampling/observers.hpp"
#include "runtime/sampling/process_forest.hpp"
#include "tests/unit/sampling/rig.hpp"

namespace rankscope::sampling {
namespace {

// One unit of work: a tenth of a second of CPU time, and 16 MiB written.
constexpr const char* kWork = KNOWN_USAGE " 0.1 1 16";

void expect_units(const FamilyUsage& usage, int units) {
  EXPECT_NEAR(usage.counters[kCpuNs] / 1e8, units, 0.45);
  EXPECT_NEAR(usage.counters[kWrittenBytes] / double{16 << 20}, units, 0.01);
}

// A shell that does a unit of work, says its pid, and stays until it is told to go.
std::string lingering_shell() { return fmt::format("sh -c '{}; echo $$; read _ <&3'", kWork); }

void wait_until_gone(int pid) {
  while (kill(pid, 0) == 0) usleep(1000);
}

TEST(Forest, ChildrenThatLiveBetweenSamplesCount) {
  Child rank(fmt::format("read _; {0}; {0}; echo; read _", kWork));
  ProcessForest forest;
  const int family = forest.lead(rank.pid());
  expect_units(forest.measure(family), 0);
  rank.step();
  expect_units(forest.measure(family), 2);
}

TEST(Forest, AChildCountsOnceWhileItLivesAndAfterItIsReaped) {
  Child rank(fmt::format("exec 3<&0; ({}; true); echo; read _", lingering_shell()));
  ProcessForest forest;
  const int family = forest.lead(rank.pid());
  rank.next_line();
  const FamilyUsage living = forest.measure(family);
  expect_units(living, 1);
  rank.step();
  const FamilyUsage reaped = forest.measure(family);
  expect_units(reaped, 1);
  EXPECT_LT(reaped.memory.value_or(Memory{}).virtual_bytes,
            living.memory.value_or(Memory{}).virtual_bytes);
}

TEST(Forest, AChildThatNobodyWaitsForIsNotForgotten) {
  const std::string script = "exec 3<&0; exec " + lingering_shell();
  Child rank([&] {
    signal(SIGCHLD, SIG_IGN);
    for (int child = 0; child < 2; ++child) {
      if (fork() == 0) {
        signal(SIGCHLD, SIG_DFL);
        execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
      }
      wait(nullptr);
    }
  });
  ProcessForest forest;
  const int family = forest.lead(rank.pid());
  rank.next_line();
  expect_units(forest.measure(family), 1);
  rank.step();
  expect_units(forest.measure(family), 2);
}

TEST(Forest, ALaunchersCountsLeaveOutTheRanksThatItReaps) {
  Child launcher(fmt::format("exec 3<&0; {}; {}; echo; read _", lingering_shell(), kWork));
  ProcessForest forest;
  const int outer = forest.lead(launcher.pid());
  const int inner = forest.lead(std::stoi(launcher.next_line()));
  expect_units(forest.measure(inner), 1);
  expect_units(forest.measure(outer), 0);
  launcher.step();
  expect_units(forest.measure(inner), 1);
  expect_units(forest.measure(outer), 1);
}

TEST(Forest, AChildThatBecomesALeaderLeavesItsParentsFamily) {
  Child launcher(fmt::format("exec 3<&0; sh -c 'echo $$; read _; {}; echo; read _'; true", kWork));
  const int pid = std::stoi(launcher.next_line());
  ProcessForest forest;
  const int outer = forest.lead(launcher.pid());
  forest.measure(outer);
  const int inner = forest.lead(pid);
  launcher.step();
  expect_units(forest.measure(outer), 0);
  expect_units(forest.measure(inner), 1);
  launcher.resume();
  wait_until_gone(pid);
}

TEST(Forest, AnAnnouncedGrandchildCountsOnceThoughNeverSampled) {
  Child rank(fmt::format("exec 3<&0; ({}; true); echo; read _", lingering_shell()));
  ProcessForest forest;
  const int family = forest.lead(rank.pid());
  const int grandchild = std::stoi(rank.next_line());
  forest.adopt(grandchild, family);
  rank.step();
  Counters final;
  final.set(kCpuNs, 100'000'000);
  final.set(kWrittenBytes, 16 << 20);
  forest.set_final(grandchild, final);
  expect_units(forest.measure(family), 1);
}

TEST(Forest, AnAnnouncedOrphanCounts) {
  Child rank(fmt::format("exec 3<&0; ({} &); exec sleep 60", lingering_shell()));
  ProcessForest forest;
  const int family = forest.lead(rank.pid());
  const int orphan = std::stoi(rank.next_line());
  expect_units(forest.measure(family), 0);
  forest.adopt(orphan, family);
  expect_units(forest.measure(family), 1);
  kill(rank.pid(), SIGKILL);
}

TEST(Forest, SwitchesOfEveryThreadCountAndOutliveIt) {
  Child rank([] {
    const auto pause = [] {
      char go = 0;
      if (write(STDOUT_FILENO, "\n", 1) != 1 || read(STDIN_FILENO, &go, 1) < 0) _exit(1);
    };
    for (int round = 0; round < 2; ++round) {
      std::thread([&] {
        for (int nap = 0; nap < 100; ++nap) usleep(100);
        pause();
      }).join();
    }
  });
  ProcessForest forest;
  const int family = forest.lead(rank.pid());
  rank.next_line();
  EXPECT_NEAR(forest.measure(family).counters[kContextSwitches], 100, 20);
  rank.step();
  EXPECT_NEAR(forest.measure(family).counters[kContextSwitches], 200, 40);
}

TEST(Forest, WorksWithFewDescriptors) {
  Child rank(fmt::format("exec 3<&0; {}; true", lingering_shell()));
  rank.next_line();
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const int next = os::UniqueFd(dup(0)).get();
  const rlimit tight{static_cast<rlim_t>(next + 2), before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &tight);
  ProcessForest forest;
  expect_units(forest.measure(forest.lead(rank.pid())), 1);
  setrlimit(RLIMIT_NOFILE, &before);
}

class RankMetrics : public testing::Test, public Rig {
 protected:
  std::unique_ptr<drain::Observer> observer = make_metrics_observer(recording, {}, {}, 1'000'000);
};

TEST_F(RankMetrics, CountersNeverFallWhileChildrenComeAndGo) {
  Child rank(std::string("for i in $(seq 40); do (" KNOWN_USAGE " 0.004 1 1; true); done; read _"));
  observer->process_started(add_process(rank.pid()), true);
  rank.resume();
  while (rank.is_running()) {
    observer->poll(wire::clock_ns());
    usleep(1000);
  }
  observer->finish(wire::clock_ns());
  for (const NameRow& name : recording.catalog().names) {
    if (name.metric_kind == "counter") {
      EXPECT_TRUE(std::ranges::is_sorted(values(name.text, name.domain))) << name.text;
    }
  }
  EXPECT_NEAR(values("rank.io_written").back(), 40 << 20, 4096);
  const double faults = values("rank.minor_faults").back();
  EXPECT_NEAR(faults, rank.reap().ru_minflt, 5);
}

TEST_F(RankMetrics, TheLastSampleComesFromTheProcessItself) {
  Child rank(std::string("read _"));
  drain::Process& process = add_process(rank.pid());
  observer->process_started(process, true);
  rank.reap();
  observer->poll(wire::clock_ns());  // finds it gone before its end is announced
  const std::size_t memory_samples = values("rank.resident_memory").size();
  process.set_final_usage({.user_ns = 7'000'000'000,
                           .system_ns = 1'000'000'000,
                           .peak_resident_bytes = 1 << 30,
                           .written_chars = 4096});
  observer->process_ended(process, wire::clock_ns());
  observer->finish(wire::clock_ns());
  EXPECT_EQ(values("rank.cpu_time").size(), 2);
  EXPECT_EQ(values("rank.cpu_time").back(), 8e9);
  EXPECT_EQ(values("rank.io_written").back(), 4096);
  EXPECT_EQ(values("rank.peak_resident_memory").back(), 1 << 30);
  EXPECT_EQ(values("rank.resident_memory").size(), memory_samples);
}

TEST_F(RankMetrics, ASecondLeaderOfARankContinuesItsCounters) {
  for (int launch = 0; launch < 2; ++launch) {
    Child rank(std::string("read _"));
    drain::Process& process = add_process(rank.pid());
    observer->process_started(process, true);
    rank.reap();
    process.set_final_usage({.written_chars = 4096});
    observer->process_ended(process, wire::clock_ns());
  }
  EXPECT_EQ(values("rank.io_written"), (std::vector<double>{0, 4096, 4096, 8192}));
}

TEST_F(RankMetrics, AProcessThatWasNeverSeenHasNoRows) {
  Child rank(std::string("true"));
  rank.reap();
  drain::Process& process = add_process(rank.pid());
  observer->process_started(process, true);
  observer->process_ended(process, wire::clock_ns());
  EXPECT_TRUE(metrics.empty());
}

}  // namespace
}  // namespace rankscope::sampling
