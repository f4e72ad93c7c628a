#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "runtime/sampling/call_paths/perf_rings.hpp"
#include "runtime/sampling/observers.hpp"
#include "tests/unit/sampling/rig.hpp"

namespace rankscope::sampling {
namespace {

TEST(AddressSpaces, ANewMappingReplacesOnlyWhatItOverlaps) {
  Module old;
  Module fresh;
  AddressSpace space;
  space.map(0x1000, {0x9000, 0x100, &old});
  space.map(0x3000, {0x4000, 0, &fresh});
  using Place = std::pair<Module*, std::uint64_t>;
  EXPECT_EQ(space.find(0x2fff), Place(&old, 0x20ff));
  EXPECT_EQ(space.find(0x3001), Place(&fresh, 1));
  EXPECT_EQ(space.find(0x4000), Place(&old, 0x3100));
  EXPECT_EQ(space.find(0x9000).first, nullptr);
  EXPECT_EQ(space.find(0xfff).first, nullptr);
}

class CallPaths : public testing::Test, public Rig {
 protected:
  void SetUp() override {
    try {
      perf::Rings(1).attach(0, sched_getcpu());
    } catch (const std::system_error& error) {
      GTEST_SKIP() << "this machine forbids sampling: " << error.what();
    }
  }

  void poll() {
    const std::int64_t now_ns = wire::clock_ns();
    observer->poll(now_ns);
    observer->pass_ended(now_ns);
  }

  drain::Process& lead(int pid, int rank = 0) {
    drain::Process& process = add_process(pid, rank);
    observer->process_started(process, true);
    poll();
    return process;
  }

  void run_to_end(Child& rank) {
    rank.resume();
    while (rank.is_running()) {
      poll();
      usleep(20'000);
    }
    finish(rank);
  }

  void finish(Child& rank) {
    rank.reap();
    observer->process_ended(processes.back(), wire::clock_ns());
    poll();
    observer->finish(wire::clock_ns());
  }

  void play(const std::string& scenes) {
    Child rank(fmt::format("read _; exec {} 0.15 {}", KNOWN_PATHS, scenes));
    lead(rank.pid());
    run_to_end(rank);
  }

  std::string path_of(const spool::Sample& sample) {
    const spool::Catalog& catalog = recording.catalog();
    std::string path;
    for (int row = sample.stack; row != kNone; row = catalog.stacks[row].parent) {
      const spool::Frame& frame = catalog.stacks[row];
      if (frame.name != kNone) path.insert(0, ";" + catalog.names[frame.name].text);
      for (int place = frame.place; place != kNone; place = catalog.places[place].inlined_at)
        path.insert(0, ";" + catalog.names[catalog.places[place].function].text);
    }
    return path;
  }

  // The time sampled in paths that hold all of `parts`, in that order.
  double seconds_in(const std::vector<std::string>& parts) {
    double seconds = 0;
    for (const spool::Sample& sample : samples) {
      const std::string path = path_of(sample);
      std::size_t at = 0;
      for (const std::string& part : parts) at = path.find(part, at);
      if (at != std::string::npos) seconds += static_cast<double>(sample.weight_ns) * 1e-9;
    }
    return seconds;
  }

  std::unique_ptr<drain::Observer> observer = make_call_path_observer(recording, wire::kCpu, 1);
};

constexpr double kSlack = 0.045;

TEST_F(CallPaths, FollowThreadsAndChildren) {
  play("thread child");
  EXPECT_NEAR(seconds_in({";in_thread"}), 0.15, kSlack);
  EXPECT_NEAR(seconds_in({";_start;", ";main;play;in_child"}), 0.15, kSlack);
  EXPECT_EQ(seconds_in({"[truncated]", ";in_"}), 0);
  EXPECT_TRUE(std::ranges::any_of(recording.catalog().tracks, [](const spool::Track& track) {
    return track.label.starts_with("child ");
  }));
}

TEST_F(CallPaths, UnwindThroughSignalsRealignedStacksAndTheVdso) {
  play("signal realigned clock");
  EXPECT_NEAR(seconds_in({";_start;", ";main;play;", ";in_handler"}), 0.15, kSlack);
  EXPECT_NEAR(seconds_in({";_start;", ";main;play;realigned"}), 0.15, kSlack);
  EXPECT_NEAR(seconds_in({";_start;", ";main;play;read_clock"}), 0.15, kSlack);
}

TEST_F(CallPaths, AStackTooDeepToCopyIsMarked) {
  play("huge");
  EXPECT_NEAR(seconds_in({";[truncated];huge_frame"}), 0.15, kSlack);
}

TEST_F(CallPaths, NameALibraryLoadedLateByAProcessThatIsGone) {
  Child rank(fmt::format("read _; exec {} 0.1 {}", KNOWN_PATHS, KNOWN_PATHS_PLUGIN));
  lead(rank.pid());
  finish(rank);
  EXPECT_NEAR(seconds_in({";main;play;in_plugin;libknown_paths_plugin.so+0x"}), 0.1, kSlack);
  EXPECT_TRUE(std::ranges::any_of(recording.catalog().names, [](const NameRow& name) {
    return name == NameRow{"in_plugin", "function", "libknown_paths_plugin.so"};
  }));
}

TEST_F(CallPaths, AFileThatWasReplacedLendsNoNames) {
  const std::string copy = testing::TempDir() + "replaced-" + os::random_token(8);
  Child rank(fmt::format("cp {0} {1}; read _; {1} 0.1 split; cp {0} {1}.new; mv {1}.new {1}",
                         KNOWN_PATHS, copy));
  lead(rank.pid());
  finish(rank);
  os::remove_tree(copy);
  EXPECT_EQ(seconds_in({"seventy"}), 0);
  EXPECT_NEAR(seconds_in({";[replaced-"}), 0.1, kSlack);
  EXPECT_NE(note("cpu-symbols-missing").find(copy), std::string::npos);
}

TEST_F(CallPaths, AFileRewrittenInPlaceIsReadAgain) {
  const std::string copy = testing::TempDir() + "rewritten-" + os::random_token(8);
  Child rank(
      fmt::format("read _; cp {1} {0}; {0} 0.05 1 0; echo; read _; cp {2} {0}; {0} 0.1 split", copy,
                  KNOWN_USAGE, KNOWN_PATHS));
  lead(rank.pid());
  rank.step();
  poll();
  finish(rank);
  os::remove_tree(copy);
  EXPECT_NEAR(seconds_in({";main;play;split;"}), 0.1, kSlack);
}

TEST_F(CallPaths, AChildThatWasThereFirstIsFound) {
  Child rank(fmt::format("sh -c 'echo; exec {} 0.15 wait split'; true", KNOWN_PATHS));
  rank.next_line();
  lead(rank.pid());
  run_to_end(rank);
  EXPECT_NEAR(seconds_in({";main;play;split;"}), 0.15, kSlack);
}

TEST_F(CallPaths, ARankUnderAnotherIsSampledOnceAndAsItself) {
  Child launcher(fmt::format("read _; sh -c 'echo $$; exec {} 0.15 wait split'; :", KNOWN_PATHS));
  lead(launcher.pid());
  const drain::Process& rank = lead(std::stoi(launcher.step()), 1);
  run_to_end(launcher);
  EXPECT_NEAR(seconds_in({";split;"}), 0.15, kSlack);
  for (const spool::Sample& sample : samples) {
    if (path_of(sample).find(";split;") == std::string::npos) continue;
    EXPECT_EQ(recording.catalog().tracks[sample.track].process, rank.index());
  }
}

TEST_F(CallPaths, WorkersTakeTheMainThreadsPhaseAtTheTime) {
  Child rank(fmt::format("read _; exec {} 0.1 thread", KNOWN_PATHS));
  drain::Track& main_thread = lead(rank.pid()).main_thread();
  const std::int64_t began_ns = wire::clock_ns();
  main_thread.set_phase(7, began_ns);
  rank.reap();
  const std::int64_t ended_ns = wire::clock_ns();
  main_thread.set_phase(8, ended_ns);
  finish(rank);
  ASSERT_GT(seconds_in({";in_thread"}), 0);
  for (const spool::Sample& sample : samples) {
    EXPECT_EQ(sample.phase, sample.time_ns < began_ns ? kNone : 7);
    EXPECT_LT(sample.time_ns, ended_ns);
  }
}

TEST_F(CallPaths, SamplesThatFindTheRingFullAreCounted) {
  Child rank(
      fmt::format("read _; exec taskset -c {} sh -c '{} 0.6 split; echo; read _; exec {} "
                  "0.05 split'",
                  sched_getcpu(), KNOWN_PATHS, KNOWN_PATHS));
  lead(rank.pid());
  rank.step();
  poll();
  run_to_end(rank);
  int lost = 0;
  ASSERT_EQ(std::sscanf(note("cpu-samples-lost").c_str(), "at least %d", &lost), 1);
  EXPECT_NEAR(lost + samples.size(), 0.65 * 199, 25);
}

TEST_F(CallPaths, ManyChildrenTooShortToSampleAreNoted) {
  Child rank(std::string("read _; for i in $(seq 150); do (:); done"));
  lead(rank.pid());
  run_to_end(rank);
  EXPECT_NEAR(std::strtol(note("cpu-threads-too-short").c_str(), nullptr, 10), 150, 20);
}

TEST_F(CallPaths, ARefusalNamesTheSettingAndHarmsNothing) {
  Child agent([&] {
    sock_filter refuse[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog program{std::size(refuse), refuse};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
    lead(getpid());
    observer->finish(wire::clock_ns());
    os::write_all(STDOUT_FILENO, note("cpu-sampling-unavailable"));
  });
  EXPECT_NE(agent.next_line().find("kernel.perf_event_paranoid is "), std::string::npos);
}

}  // namespace
}  // namespace rankscope::sampling
