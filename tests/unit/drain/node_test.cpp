// Whole passes, from rings to a stored part.
#include <gtest/gtest.h>

#include <chrono>
#include <map>
#include <random>
#include <thread>

#include "runtime/spool/reader.hpp"
#include "tests/support/simulated_node.hpp"

namespace rankscope::drain {
namespace {

// By rank, name, phase, peer and tag: the events' bytes, in the order of their numbers and times.
using CallKey = std::tuple<int, std::string, std::string, int, int>;
using CallBytes = std::map<CallKey, std::vector<std::int64_t>>;

// A rank that mostly loops, and now and then does something new.
class RandomRank {
 public:
  RandomRank(SimulatedRank& rank, int number, CallBytes& expected)
      : rank_(rank), number_(number), expected_(expected), random_(number + 1) {}

  void play(int loops) {
    for (int loop = 0; loop < loops; ++loop) {
      const std::string phase = "phase " + std::to_string(random_() % (loop % 8 == 0 ? 500 : 3));
      const int tag = static_cast<int>(random_() % (loop % 5 == 0 ? 10'000 : 2));
      rank_.push(0, phase);
      for (int step = static_cast<int>(random_() % 40); step > 0; --step) exchange(phase, tag);
      rank_.append(call(wire::mpi::kCollective, SimulatedRank::kAllreduce, "MPI_Allreduce", phase,
                        kNone, kNone, 8));
      rank_.pop(0);
      expected_[{number_, phase, "", kNone, kNone}].push_back(kNone);
      if (random_() % 50 == 0) duplicate_world();
    }
  }

 private:
  wire::mpi::CallRecord call(wire::mpi::Kind kind, SimulatedRank::Function function,
                             const char* name, const std::string& phase, int peer, int tag,
                             std::int64_t bytes) {
    expected_[{number_, name, phase, peer, tag}].push_back(bytes);
    return rank_.call(kind, function, {SimulatedRank::kWorldHandle, peer, tag}, bytes,
                      0x1000 + function);
  }

  void exchange(const std::string& phase, int tag) {
    using namespace wire::mpi;
    const auto bytes = static_cast<std::int64_t>(random_() % 5000);
    const int peer = static_cast<int>(random_() % 2);
    RequestRecord receive{
        call(kReceive, SimulatedRank::kIrecv, "MPI_Irecv", phase, peer, tag, bytes), 7};
    receive.call.header.flags = kNonblocking;
    receive.call.bytes = kNone;
    if (random_() % 20 == 0) receive.call.envelope.peer = kAny;
    rank_.append(receive);
    rank_.append(call(kSend, SimulatedRank::kSend, "MPI_Send", phase, peer, tag, bytes + 1));
    const CallRecord wait =
        call(kComplete, SimulatedRank::kWait, "MPI_Wait", phase, kNone, kNone, kNone);
    const Completion completion{receive.request, bytes, peer, tag};
    rank_.append(ListRecord{wait.header, wait.start_ticks, wait.site},
                 {reinterpret_cast<const char*>(&completion), sizeof completion});
  }

  void duplicate_world() {
    wire::mpi::NewCommRecord made{rank_.header(wire::mpi::kNewComm, SimulatedRank::kDup), 99,
                                  SimulatedRank::kWorldHandle};
    made.header.flags = wire::mpi::kDuplicate;
    rank_.append(made);
  }

  SimulatedRank& rank_;
  int number_;
  CallBytes& expected_;
  std::minstd_rand random_;
};

std::vector<spool::Event> stored_events(const SimulatedNode& node) {
  std::vector<spool::Event> events;
  spool::Blocks blocks(node.part.path(), spool::Layout<spool::Event>::kStream);
  for (std::vector<spool::Event> rows; blocks.next();) {
    blocks.read(rows);
    events.insert(events.end(), rows.begin(), rows.end());
  }
  std::ranges::sort(events, {}, &spool::Event::start_ns);
  return events;
}

void expect_every_call(SimulatedNode& node, const CallBytes& expected) {
  const spool::Catalog& catalog = node.recording.catalog();
  CallBytes found;
  std::map<std::tuple<int, int, int, spool::MessageRole>, std::int64_t> messages;
  std::map<int, int> collectives;
  std::map<std::pair<int, int>, std::pair<std::int64_t, std::int64_t>> totals;
  std::int64_t misnumbered = 0;
  for (const spool::Event& event : stored_events(node)) {
    const int process = catalog.tracks[event.track].process;
    const std::string& name = catalog.names[event.name].text;
    found[{catalog.processes[process].rank, name,
           event.phase == kNone ? "" : catalog.names[catalog.phases[event.phase].name].text,
           event.peer, event.tag}]
        .push_back(event.bytes);
    if (name == "MPI_Send" || name == "MPI_Irecv")
      misnumbered +=
          event.message_index != messages[{process, event.peer, event.tag, event.role}]++ ? 1 : 0;
    if (name == "MPI_Allreduce") misnumbered += event.sequence != collectives[process]++ ? 1 : 0;
    ++totals[{process, event.name}].first;
    totals[{process, event.name}].second += event.duration_ns;
  }
  EXPECT_TRUE(found == expected);
  EXPECT_EQ(misnumbered, 0);
  EXPECT_EQ(catalog.totals.size(), totals.size());
  for (const SummaryRow& row : catalog.totals)
    EXPECT_EQ(std::pair(row.calls, row.total_ns), (totals[{row.rank, row.name}]));
  EXPECT_EQ(catalog.node.lost_events, 0);
}

class AnyCrew : public testing::TestWithParam<int> {};

TEST_P(AnyCrew, KeepsEveryCallWithItsPhaseAndNumber) {
  constexpr int kRanks = 5, kLoops = 120;
  const std::size_t threads_before = os::list_folder("/proc/self/task").size();
  SimulatedNode node(kRanks, GetParam());
  CallBytes expected;
  std::vector<RandomRank> ranks;
  ranks.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) ranks.emplace_back(node.ranks[rank], rank, expected);
  for (int pass = 0; pass < 3; ++pass) {
    for (int rank = 0; rank < kRanks; ++rank) {
      node.ranks[rank].set_time(node.ranks[rank].now_ticks(), 100);
      ranks[rank].play(kLoops);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    node.session.pass();
  }
  EXPECT_GE(os::list_folder("/proc/self/task").size(), threads_before + GetParam() - 1);
  node.finish();
  expect_every_call(node, expected);
}

INSTANTIATE_TEST_SUITE_P(Threads, AnyCrew, testing::Values(1, 2, 4));

TEST(Pacing, MoreRecordsBringTheNextPassSooner) {
  SimulatedNode node(1, 1);
  node.session.pass();
  const auto next_period_ns = [&](int exchanges) {
    node.ranks[0].set_time(node.ranks[0].now_ticks(), 4);
    for (int number = 0; number < exchanges; ++number) node.ranks[0].exchange(number);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const std::int64_t began_ns = wire::clock_ns();
    node.session.pass();
    return node.session.next_pass_ns().value_or(INT64_MAX) - began_ns;
  };
  const std::int64_t first_ns = next_period_ns(20'000);
  EXPECT_LT(first_ns, kSecondNs);
  EXPECT_LT(next_period_ns(20'000), first_ns);
  EXPECT_GT(next_period_ns(0), kSecondNs);
}

TEST(Track, RemembersItsPhasesAsItsHistoryGrowsAndShrinks) {
  Track track(0, 0);
  track.keep_history();
  for (int change = 1; change <= 300'000; ++change) track.set_phase(change, 10L * change);
  EXPECT_EQ(track.phase_at(15), kNone);  // past the bound
  for (const int change : {50'000, 50'001, 299'999, 123'456})
    EXPECT_EQ(track.phase_at(10L * change + 5), change);
  track.forget_history_before(2'999'905);
  track.set_phase(7, 3'000'010);
  EXPECT_EQ(track.phase_at(2'999'895), kNone);
  EXPECT_EQ(track.phase_at(2'999'905), 299'990);
  EXPECT_EQ(track.phase_at(3'000'009), 300'000);
  EXPECT_EQ(track.phase_at(3'000'010), 7);
}

TEST(TickClock, GivesTheSameTimeWhicheverStretchItRemembers) {
  std::mt19937_64 random;
  for (const std::uint64_t ticks_per_second : {25'000'000ULL, 3'000'000'000ULL}) {
    TickClock clock;
    for (std::int64_t second = 1; second < 2000; second *= 2)
      clock.add_point(second * ticks_per_second + random() % 1000, second * kSecondNs);
    TickClock::Stretch last;
    for (std::uint64_t ticks = 0; ticks < 1100 * ticks_per_second;
         ticks += random() % ticks_per_second / 8)
      ASSERT_EQ(clock.to_ns(ticks, last), clock.to_ns(ticks));
  }
}

}  // namespace
}  // namespace rankscope::drain
