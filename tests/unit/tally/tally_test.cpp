// Tallies of several nodes in a tree, against sums that are worked out directly.
#include "runtime/tally/tally.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "runtime/spool/block.hpp"

namespace rankscope::tally {
namespace {

using spool::Event;
using spool::MessageRole;
// By the rank that waited and the one that it waited for.
using Totals = std::map<std::pair<int, int>, std::int64_t>;

enum Names : std::uint8_t {
  kAllreduce,
  kSend,
  kRecv,
  kReduce,
  kNcclCall,
  kLaunch,
  kKernel,
  kProbe
};
enum Comms : std::uint8_t { kWorld, kUnsized };
constexpr int kRanksOnNode = 2, kFanOut = 2;
constexpr std::int64_t kMs = 1'000'000;

// Its tracks are its ranks' threads, then their streams. Its clock is far from the others'.
struct Node {
  Node(int index, int nodes, std::int64_t from_ns) : offset_ns(index * 1'000'000 * kMs) {
    catalog.names = {spool::make_name("mpi", "MPI_Allreduce"),
                     spool::make_name("mpi", "MPI_Send"),
                     spool::make_name("mpi", "MPI_Recv"),
                     spool::make_name("mpi", "MPI_Reduce"),
                     spool::make_name("nccl", "ncclAllReduce"),
                     spool::make_name("cuda_api", "cudaLaunchKernel"),
                     spool::make_name("kernel", "ncclDevKernel_AllReduce"),
                     spool::make_name("mpi", "MPI_Probe")};
    catalog.comms = {{.id = 11, .member_count = nodes * kRanksOnNode}, {.id = 12}};
    for (int track = 0; track < 2 * kRanksOnNode; ++track)
      catalog.tracks.push_back({track % kRanksOnNode, track >= kRanksOnNode});
    for (int process = 0; process < kRanksOnNode; ++process) {
      catalog.processes.push_back({.rank = index * kRanksOnNode + process});
      for (spool::Comm& comm : catalog.comms) comm.members.push_back({kNone, process});
    }
    catalog.node.bursts = {{.offset_ns = offset_ns}};
    tally = std::make_unique<Tally>(catalog, index > 0, from_ns + offset_ns);
  }

  void store() {
    block->pack();
    if (block->header.rows > 0)
      tally->add_block(block->packed.substr(sizeof block->header), block->header.rows);
    block->begin();
  }

  std::int64_t offset_ns;
  spool::Catalog catalog;
  std::unique_ptr<spool::Block<Event>> block = std::make_unique<spool::Block<Event>>();
  std::unique_ptr<Tally> tally;
};

class Job {
 public:
  explicit Job(int nodes, std::int64_t from_ns = 0) {
    for (int index = 0; index < nodes; ++index)
      nodes_.push_back(std::make_unique<Node>(index, nodes, from_ns));
    exchange();
  }

  [[nodiscard]] int ranks() const { return static_cast<int>(nodes_.size()) * kRanksOnNode; }

  void add(int rank, Event event) {
    Node& node = *nodes_[rank / kRanksOnNode];
    event.track = rank % kRanksOnNode + (event.name == kKernel ? kRanksOnNode : 0);
    event.start_ns += node.offset_ns;
    if (event.role == MessageRole::kReceive) event.received_ns = event.start_ns + event.duration_ns;
    if (node.block->encoder.full()) node.store();
    node.block->add(event);
  }

  void collective(int rank, int sequence, std::int64_t start_ns, std::int64_t end_ns,
                  Names name = kAllreduce, int root = kNone) {
    add(rank, {.start_ns = start_ns,
               .duration_ns = end_ns - start_ns,
               .name = name,
               .peer = root,
               .comm = kWorld,
               .sequence = sequence});
  }

  void transfer(int rank, int peer, Names name, int index, std::int64_t start_ns,
                std::int64_t end_ns) {
    add(rank, {.start_ns = start_ns,
               .duration_ns = end_ns - start_ns,
               .message_index = index,
               .name = name,
               .peer = peer,
               .tag = 0,
               .comm = kWorld,
               .role = name == kSend ? MessageRole::kSend : MessageRole::kReceive});
  }

  void run(int index) {
    Node& node = *nodes_[index];
    node.store();
    node.tally->cut();
    while (node.tally->has_work()) node.tally->step();
    for (auto& [link, parcel] : node.tally->take_parcels()) {
      sent_bytes_ += std::ssize(parcel);
      const int to = link == kParent ? (index - 1) / kFanOut : link;
      nodes_[to]->tally->add_parcel(link == kParent ? index : kParent, std::move(parcel));
    }
  }

  // Up the tree once and down it once, as at the end of a step.
  void exchange() {
    for (int index = static_cast<int>(nodes_.size()) - 1; index > 0; --index) run(index);
    for (int index = 0; index < std::ssize(nodes_); ++index) run(index);
  }

  Totals totals() {
    Totals totals;
    for (const auto& node : nodes_) {
      node->tally->publish(node->catalog);
      for (const WaitRow& row : node->catalog.waits)
        totals[{node->catalog.processes[row.rank].rank, row.cause}] += row.total_ns;
    }
    return totals;
  }

  std::int64_t missed() {
    std::int64_t sum = 0;
    for (const auto& node : nodes_) {
      node->tally->publish(node->catalog);
      sum += node->catalog.node.waits_missed;
    }
    return sum;
  }

  Node& node(int index) { return *nodes_[index]; }
  [[nodiscard]] std::int64_t sent_bytes() const { return sent_bytes_; }

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
  std::int64_t sent_bytes_ = 0;
};

class Sizes : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Nodes, Sizes, testing::Values(1, 2, 7, 12));

TEST_P(Sizes, RandomRoundsAreExactHoweverTheNodesTakeTurns) {
  Job job(GetParam());
  std::mt19937 random(GetParam());
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  Totals expected;
  std::map<std::pair<int, int>, int> sent;
  for (int step = 0; step < 2000; ++step) {
    const std::int64_t base_ns = (step + 1) * kMs;
    std::vector<std::int64_t> starts(job.ranks());
    for (int rank = 0; rank < job.ranks(); ++rank)
      starts[rank] = base_ns + std::int64_t{below(1000)} * job.ranks() + rank;
    const auto last = static_cast<int>(std::ranges::max_element(starts) - starts.begin());
    for (int rank = 0; rank < job.ranks(); ++rank) {
      job.collective(rank, step, starts[rank], starts[last] + 50);
      if (rank != last) expected[{rank, last}] += starts[last] - starts[rank];
    }

    const int source = below(job.ranks());
    const int dest = (source + 1 + below(job.ranks() - 1)) % job.ranks();
    const std::int64_t post_ns = base_ns + kMs / 2;
    const std::int64_t lag_ns = below(2) == 0 ? 100 + below(1000) : -100 - below(1000);
    const std::int64_t end_ns = std::max(post_ns, post_ns + lag_ns) + 10;
    job.transfer(source, dest, kSend, sent[{source, dest}], post_ns + lag_ns, end_ns);
    job.transfer(dest, source, kRecv, sent[{source, dest}]++, post_ns, end_ns);
    expected[lag_ns > 0 ? std::pair(dest, source) : std::pair(source, dest)] += std::abs(lag_ns);
    if (below(10) == 0) job.run(below(GetParam()));
  }
  job.exchange();
  EXPECT_EQ(job.totals(), expected);
  EXPECT_EQ(job.missed(), 0);
  EXPECT_EQ(job.sent_bytes() > 0, GetParam() > 1);
}

TEST_P(Sizes, KernelsOfASplitMeetThoughTheirLaunchesComeLate) {
  Job job(GetParam());
  constexpr int kSteps = 200;
  for (const Names name : {kNcclCall, kLaunch, kKernel}) {
    for (int step = 0; step < kSteps; ++step) {
      for (int rank = 0; rank < job.ranks(); ++rank) {
        const std::int64_t base_ns = (step + 1) * kMs;
        const std::int64_t late_ns = rank == 1 ? 700 : 0;
        Event event{.start_ns = base_ns,
                    .duration_ns = 100,
                    .name = name,
                    .comm = kUnsized,
                    .sequence = step};
        if (name != kNcclCall) {
          event = {.start_ns = base_ns + (name == kLaunch ? 10 : 200 + late_ns),
                   .duration_ns = name == kLaunch ? 10 : 800 - late_ns,
                   .correlation = step * job.ranks() + rank,
                   .name = name};
        }
        job.add(rank, event);
      }
    }
    job.exchange();
  }
  Totals expected;
  for (int rank = 0; rank < job.ranks(); ++rank) {
    if (rank != 1) expected[{rank, 1}] = std::int64_t{700} * kSteps;
  }
  EXPECT_EQ(job.totals(), expected);
  EXPECT_EQ(job.missed(), 0);
}

TEST(Tally, AProbeWaitsThoughItsRowComesAfterTheMessage) {
  Job job(1);
  job.transfer(1, 0, kSend, 0, 900, 910);
  job.transfer(0, 1, kRecv, 0, 1000, 1010);
  job.add(0, {.start_ns = 100, .duration_ns = 850, .name = kProbe, .peer = 1});
  job.exchange();
  EXPECT_EQ(job.totals(), (Totals{{{0, 1}, 800}}));
}

TEST(Tally, APoorMeasurementOfTheClockIsPassedOver) {
  Job job(2);
  Node& far = job.node(1);
  far.catalog.node.bursts.push_back({30'000 * kMs, far.offset_ns + 4 * kMs, 5 * kMs});
  job.transfer(2, 0, kSend, 0, 20 * kMs, 21 * kMs);
  job.transfer(0, 2, kRecv, 0, 10 * kMs, 30 * kMs);
  job.exchange();
  EXPECT_EQ(job.totals(), (Totals{{{0, 2}, 10 * kMs}}));
}

TEST(Tally, ALongWaitSurvivesAClockThatIsMillisecondsOff) {
  Job job(2);
  for (int rank = 0; rank < 3; ++rank) job.collective(rank, 0, kMs, 501 * kMs);
  job.collective(3, 0, 510 * kMs, 511 * kMs);
  job.exchange();
  EXPECT_EQ(job.totals().at({0, 3}), 500 * kMs);
}

TEST(Tally, OnlyTheTimeAfterItsStartCounts) {
  Job job(1, 1000);
  job.collective(0, 4, 300, 400);  // The other rank's call ended before the tally began.
  job.collective(0, 5, 500, 1600);
  job.collective(1, 5, 1500, 1600);
  job.exchange();
  EXPECT_EQ(job.totals(), (Totals{{{0, 1}, 500}}));
  EXPECT_EQ(job.missed(), 0);
}

TEST(Tally, ARankThatNeverComesIsCountedAndHoldsNothingUp) {
  Job job(2);
  constexpr int kSteps = 150'000;
  for (int step = 0; step < kSteps; ++step) {
    const std::int64_t base_ns = (step + 1) * kMs;
    for (int rank = 0; rank < 3; ++rank) job.collective(rank, step, base_ns, base_ns + 10);
    job.transfer(0, 2, kSend, step, base_ns + 120, base_ns + 121);
    job.transfer(2, 0, kRecv, step, base_ns + 100, base_ns + 130);
    if (step % 1000 == 0) job.exchange();
  }
  job.exchange();
  EXPECT_EQ(job.totals(), (Totals{{{2, 0}, 20 * kSteps}}));
  EXPECT_EQ(job.missed(), 3 * kSteps);
}

TEST(Tally, ACallThatMayHaveWaitedForAnUnknownRankIsCounted) {
  Job job(2);
  job.collective(0, 0, kMs, 10 * kMs, kReduce, 3);
  job.collective(1, 0, kMs, kMs + 10, kReduce, 3);
  job.collective(2, 0, 9 * kMs, 9 * kMs + 10, kReduce, 3);
  job.collective(3, 0, 50 * kMs, 51 * kMs, kReduce, 3);
  job.exchange();
  EXPECT_EQ(job.totals(), Totals());
  EXPECT_EQ(job.missed(), 1);
}

TEST(Tally, ALongStallLosesNothingThoughTheOtherRanksGoOn) {
  Job job(2);
  constexpr int kCuts = 1000;
  job.transfer(0, 2, kSend, 0, 5 * kMs, 5 * kMs + 1);
  for (int cut = 0; cut < kCuts; ++cut) {
    const std::int64_t base_ns = (cut + 10) * kMs;
    job.transfer(0, 1, kSend, cut, base_ns + 30, base_ns + 31);
    job.transfer(1, 0, kRecv, cut, base_ns, base_ns + 40);
    job.exchange();
  }
  job.transfer(2, 0, kRecv, 0, kMs, 2000 * kMs);
  job.exchange();
  EXPECT_EQ(job.totals(), (Totals{{{1, 0}, 30 * kCuts}, {{2, 0}, 4 * kMs}}));
  EXPECT_EQ(job.missed(), 0);
}

TEST(Tally, WhatItHasNoTimeToReadIsCounted) {
  Job job(1);
  const std::string frames(1 << 20, 'x');
  for (int block = 0; block < 100; ++block) job.node(0).tally->add_block(frames, 7);
  EXPECT_EQ(job.missed(), 700);
}

TEST(Sums, FoldingKeepsTheTotalAndTheCostliestCause) {
  constexpr int kCauses = 10'000, kCulprit = 7000;
  Sums sums(64);
  for (int cause = 0; cause < kCauses; ++cause) {
    const std::int64_t wait_ns = cause == kCulprit ? 5000 : 1;
    sums.add({0, 0, cause, WaitKind::kLateArrival}, {1, wait_ns, wait_ns, cause});
  }
  const std::vector<WaitRow> rows = sums.rows();
  std::int64_t total_ns = 0;
  for (const WaitRow& row : rows) total_ns += row.total_ns;
  EXPECT_LE(rows.size(), 2 * 64);
  EXPECT_EQ(total_ns, kCauses - 1 + 5000);
  const auto culprit = std::ranges::find(rows, kCulprit, &WaitRow::cause);
  ASSERT_NE(culprit, rows.end());
  EXPECT_EQ(std::pair(culprit->total_ns, culprit->max_start_ns), std::pair(5000L, 7000L));
}

}  // namespace
}  // namespace rankscope::tally
