#include <algorithm>
#include <map>
#include <random>

#include "tests/unit/mpi/rank.hpp"

namespace rankscope::drain::mpi_test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<spool::Event> receives(const Node& node) {
  std::vector<spool::Event> found = node.events;
  std::erase_if(found,
                [](const auto& event) { return event.role != spool::MessageRole::kReceive; });
  return found;
}

// Plays MPI's own matching: each message goes to the first open receive that fits it. A message's
// size is its true place in its channel.
class Library {
 public:
  Library(Rank& rank, unsigned seed) : rank_(rank), random_(seed) {}

  void step() {
    const int action = below(10);
    if (action < 3) {
      open_.push_back({below(3) == 0 ? kAny : below(2), below(3) == 0 ? kAny : below(2)});
      open_.back().handle = unused_handle();
      rank_.post(kReceive, {kWorldHandle, open_.back().source, open_.back().tag},
                 open_.back().handle);
    } else if (action < 6) {
      deliver(below(2), below(2));
    } else if (action < 9 && !done_.empty()) {
      const auto chosen = done_.begin() + below(done_.size());
      rank_.wait(*chosen);
      done_.erase(chosen);
    } else if (action == 9 && !open_.empty()) {
      cancel(open_.begin() + below(open_.size()));
    }
  }

  // Gives the number of messages.
  std::size_t finish() {
    while (!open_.empty()) cancel(open_.begin());
    for (const Completion& completion : done_) rank_.wait(completion);
    return delivered_;
  }

 private:
  struct Open {
    int source, tag;
    std::uint64_t handle;
  };

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }

  std::uint64_t unused_handle() {
    std::uint64_t handle = 1;
    while (std::ranges::count(open_, handle, &Open::handle) != 0 ||
           std::ranges::count(done_, handle, &Completion::request) != 0) {
      ++handle;
    }
    return handle;
  }

  void deliver(int source, int tag) {
    const std::int64_t place = places_[{source, tag}]++;
    ++delivered_;
    const auto taker = std::ranges::find_if(open_, [&](const Open& open) {
      return (open.source == kAny || open.source == source) &&
             (open.tag == kAny || open.tag == tag);
    });
    if (taker == open_.end()) return rank_.call(kReceive, {kWorldHandle, source, tag}, place);
    done_.push_back({taker->handle, place, source, tag});
    open_.erase(taker);
  }

  void cancel(std::vector<Open>::iterator open) {
    EXPECT_TRUE(rank_.feed(RequestRecord{{rank_.header(kCancel), rank_.now}, open->handle}));
    done_.push_back({open->handle, Completion::kCancelled});
    open_.erase(open);
  }

  Rank& rank_;
  std::mt19937 random_;
  std::vector<Open> open_;
  std::vector<Completion> done_;
  std::map<std::pair<int, int>, std::int64_t> places_;
  std::size_t delivered_ = 0;
};

TEST(Matching, NumbersReceivesAsTheLibraryMatchedThem) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    Node node;
    Rank rank(node, 0, 2);
    Library library(rank, seed);
    for (int step = 0; step < 400; ++step) library.step();
    const std::size_t messages = library.finish();
    ASSERT_EQ(receives(node).size(), messages) << "seed " << seed;
    for (const spool::Event& event : receives(node)) {
      ASSERT_EQ(event.message_index, event.bytes) << "seed " << seed;
    }
    rank.end();
    EXPECT_THAT(node.recording.catalog().pending, IsEmpty());
  }
}

TEST(Matching, AnOpenReceiveHoldsOnlyThoseItCouldMatch) {
  Node node;
  Rank rank(node, 0, 2);
  rank.post(kReceive, {kWorldHandle, kAny, 9}, 1);
  rank.call(kReceive, {kWorldHandle, 1, 8}, 80);
  rank.call(kReceive, {kWorldHandle, 1, 9}, 90);
  EXPECT_EQ(receives(node).size(), 1);
  rank.end();
  EXPECT_EQ(node.events.size(), 3);
  EXPECT_THAT(node.note_codes(), ElementsAre("mpi-wildcard-open"));
}

TEST(Matching, AHandleThatAnotherThreadReusedIsNotMistaken) {
  Node node;
  Rank rank(node, 0, 2);
  rank.post(kReceive, {kWorldHandle, 1, 1}, 7);
  const std::uint64_t wait_began = rank.now;
  rank.post(kReceive, {kWorldHandle, 1, 2}, 7);
  rank.wait({7, 10}, wait_began);
  rank.wait({7, 20});
  ASSERT_EQ(receives(node).size(), 2);
  for (const spool::Event& event : receives(node)) EXPECT_EQ(event.bytes, 10 * event.tag);
}

TEST(Matching, AFreedReceiveStillTakesItsMessage) {
  Node node;
  Rank rank(node, 0, 2);
  rank.post(kReceive, {kWorldHandle, 1, 1}, 7);
  EXPECT_TRUE(rank.feed(RequestRecord{{rank.header(kFreeRequest), rank.now}, 7}));
  rank.call(kReceive, {kWorldHandle, 1, 1}, 4);
  ASSERT_EQ(receives(node).size(), 1);
  EXPECT_EQ(receives(node)[0].message_index, 1);
}

TEST(Matching, SendsThatAreNeverWaitedForCostNoReceive) {
  Node node;
  Rank rank(node, 0, 2);
  rank.window.set_selected(false);
  rank.post(kReceive, {kWorldHandle, 1, 1}, 7);
  for (int send = 0; send < 250'000; ++send) rank.post(kSend, {kWorldHandle, 1, 1}, 8);
  rank.window.set_selected(true);
  rank.wait({7, 4});
  rank.end();
  EXPECT_EQ(receives(node).size(), 1);
  EXPECT_THAT(node.note_codes(), Contains("mpi-request-cap"));
  EXPECT_EQ(node.recording.catalog().pending.size(), 1024);
}

TEST(Matching, PastTheCapOnHeldReceivesEveryCallIsStillCounted) {
  constexpr int kCalls = 250'000;
  Node node;
  Rank rank(node, 0, 2);
  rank.window.set_selected(false);
  for (int call = 0; call < kCalls; ++call) rank.post(kReceive, {kWorldHandle, kAny, 1}, call + 1);
  rank.end();
  rank.process.publish();
  EXPECT_EQ(node.recording.catalog().totals.at(0).calls, kCalls);
  EXPECT_THAT(node.note_codes(), Contains("mpi-request-cap"));
}

TEST(Matching, PastTheCapOnChannelsSendsHaveNoNumber) {
  Node node;
  Rank rank(node, 0, 2);
  rank.window.set_selected(false);
  for (int tag = 0; tag < 700'000; ++tag) rank.call(kSend, {kWorldHandle, 1, tag}, 1);
  rank.window.set_selected(true);
  rank.call(kSend, {kWorldHandle, 1, 699'999}, 1);
  rank.call(kSend, {kWorldHandle, 1, 0}, 1);
  EXPECT_EQ(node.events.at(0).message_index, kNone);
  EXPECT_EQ(node.events.at(1).message_index, 1);
  EXPECT_THAT(node.note_codes(), ElementsAre("mpi-channel-cap"));
}

TEST(Matching, NothingIsNumberedAfterDroppedEvents) {
  Node node;
  Rank rank(node, 0, 2);
  for (int round = 0; round < 2; ++round) {
    rank.call(kSend, {kWorldHandle, 1, 0});
    rank.call(kReceive, {kWorldHandle, 1, 0});
    rank.call(kCollective, {kWorldHandle});
    rank.process.mark_gap();
  }
  ASSERT_EQ(node.events.size(), 6U);
  EXPECT_EQ(receives(node).size(), 1U);
  EXPECT_EQ(node.events[0].message_index, 0);
  EXPECT_EQ(node.events[3].message_index, kNone);
  EXPECT_EQ(node.events[2].sequence, 0);
  EXPECT_EQ(node.events[5].sequence, kNone);
  EXPECT_THAT(node.note_codes(), ElementsAre("mpi-after-loss"));
}

}  // namespace
}  // namespace rankscope::drain::mpi_test
