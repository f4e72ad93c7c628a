#include <random>

#include "tests/unit/mpi/rank.hpp"

namespace rankscope::drain::mpi_test {
namespace {

std::vector<std::uint64_t> comm_ids(Node& node) {
  std::vector<std::uint64_t> ids;
  for (const spool::Comm& comm : node.recording.catalog().comms) ids.push_back(comm.id);
  return ids;
}

TEST(Comms, MembersOnDifferentNodesDeriveTheSameIds) {
  Node first_node;
  Node second_node;
  Rank first(first_node, 0, 4);
  Rank second(second_node, 3, 4);
  first.make_comm(1, {{0, 1, 2}}, 0);  // which the other has no part in
  for (const std::uint64_t handle : {2, 3}) {
    first.make_comm(handle, {{3, -3, 2}}, 1);
    second.make_comm(handle + 50, {{3, -3, 2}}, 0);
  }
  const std::vector<std::uint64_t> ids = comm_ids(first_node);
  ASSERT_EQ(ids.size(), 4);
  EXPECT_THAT(comm_ids(second_node), testing::ElementsAre(ids[0], ids[2], ids[3]));
}

TEST(Comms, PeersAreWorldRanks) {
  Node node;
  Rank rank(node, 0, 16);
  rank.make_comm(1, {{0, 4, 3}, {15, -1, 2}, {kNone, 0, 1}}, 0);
  std::vector<int> peers;
  for (const int peer : {0, 2, 3, 4, 5, 6, kProcNull, -77}) {
    rank.call(kPlain, {1, peer});
    peers.push_back(node.events.back().peer);
  }
  EXPECT_THAT(peers, testing::ElementsAre(0, 8, 15, 14, kNone, kNone, kProcNull, kNone));
}

TEST(Comms, ALateFreeLeavesTheHandlesNewOwnerAlone) {
  Node node;
  Rank rank(node, 0, 2);
  rank.make_comm(1, {{0, 1, 2}}, 0);
  const std::uint64_t free_began = rank.now;
  rank.make_comm(1, {{1, -1, 2}}, 1);
  EXPECT_TRUE(rank.feed(HandleRecord{rank.header(kFreeHandle), free_began, 1}));
  rank.call(kSend, {1, 0, 0});
  EXPECT_EQ(node.events.back().peer, 1);

  EXPECT_TRUE(rank.feed(HandleRecord{rank.header(kFreeHandle), rank.now, 1}));
  rank.call(kSend, {1, 0, 0});
  EXPECT_EQ(node.events.back().peer, kNone);
  EXPECT_THAT(node.note_codes(), testing::ElementsAre("mpi-comm-unknown"));
}

TEST(Polls, RowsFollowOneAnotherInThePhaseWhereTheyBegan) {
  Node node;
  Rank rank(node, 0, 1);
  const int phase = node.recording.phase(kNone, node.recording.name({.text = "wait"}));
  rank.process.main_thread().set_phase(phase, 0);
  const auto began = static_cast<std::int64_t>(rank.now);
  EXPECT_TRUE(rank.feed(MarkRecord{rank.header(kPollsBegan)}));
  rank.process.main_thread().set_phase(kNone, 0);
  rank.now = began + 95;
  EXPECT_TRUE(rank.feed(ListRecord{rank.header(kPolls), static_cast<std::uint64_t>(began)},
                        as_tail<PollTotal>({{kTest, 7, 60}, {kIprobe, 9, 60}})));
  ASSERT_EQ(node.events.size(), 2);
  const auto fields = [](const spool::Event& row) {
    return std::tuple(row.start_ns, row.duration_ns, row.calls, row.phase);
  };
  EXPECT_EQ(fields(node.events[0]), std::tuple(began, 60, 7, phase));
  EXPECT_EQ(fields(node.events[1]), std::tuple(began + 60, 40, 9, phase));
}

TEST(Endings, AKilledThreadKeepsItsPollsAndItsOpenCall) {
  Node node;
  Rank rank(node, 0, 2);
  ThreadState state = {.mode = 0x7000,
                       .start_ticks = 900,
                       .envelope = {kWorldHandle, 1, 3},
                       .function = kIprobe,
                       .polls_position = 1,
                       .polls_start_ticks = 800};
  state.polls[kIprobe] = {.calls = 12, .ticks = 50};
  rank.end(state);
  ASSERT_EQ(node.events.size(), 2);
  EXPECT_EQ(node.events[0].calls, 12);
  EXPECT_EQ(node.events[1].flags & spool::kUnfinished, spool::kUnfinished);
  EXPECT_EQ(node.events[1].start_ns + node.events[1].duration_ns, rank.now);
  const PendingRow pending = node.recording.catalog().pending.at(0);
  EXPECT_EQ(std::tuple(pending.peer, pending.tag, pending.posted_ns), std::tuple(1, 3, 900));
}

TEST(BadRecords, AreRefused) {
  Node node;
  Rank rank(node, 0, 2);
  EXPECT_FALSE(rank.feed(MarkRecord{rank.header(kSend)}));
  EXPECT_FALSE(rank.feed(CallRecord{rank.header(kSend, 0, 999)}));
  EXPECT_FALSE(rank.feed(CallRecord{rank.header(kSend, kNonblocking)}));
  EXPECT_FALSE(rank.feed(CallRecord{rank.header(kAbort + 1)}));
  EXPECT_FALSE(rank.feed(HandleRecord{rank.header(kMembers)}, as_tail<RankRun>({{0, 1, 3}})));
  EXPECT_THAT(node.events, testing::IsEmpty());
}

// Small values, so that handles and ranks often mean something.
TEST(BadRecords, NeverGiveAnEventOutOfRange) {
  std::mt19937 random(1);
  Node node;
  Rank rank(node, 0, 3);
  const std::array<std::uint64_t, 8> words = {
      0, 0, 1, 2, kWorldHandle, 1ULL << 32 | 1, ~0ULL - 1, 0xFFFF'FFFE'0000'0001};
  for (int record = 0; record < 100'000; ++record) {
    std::vector<std::uint64_t> tail(random() % 7);
    for (std::uint64_t& word : tail) word = words[random() % words.size()];
    rank.feed(ListRecord{rank.header(kPlain + random() % 22, random() % 16), rank.now},
              as_tail(tail));
  }
  rank.end();
  EXPECT_GT(node.events.size(), 1000);
  for (const spool::Event& event : node.events) {
    ASSERT_TRUE(event.peer >= kProcNull && event.peer < 3 && event.duration_ns >= 0);
    ASSERT_LT(event.comm, std::ssize(node.recording.catalog().comms));
  }
}

}  // namespace
}  // namespace rankscope::drain::mpi_test
