// The recorder's threads against the agent's reader. Both use the same mapping here, so that
// ThreadSanitizer can see whether they are properly ordered.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>
#include <random>
#include <thread>

#include "runtime/drain/ring_reader.hpp"
#include "runtime/drain/session_folder.hpp"
#include "runtime/recorder/recorder.hpp"

namespace rankscope {
namespace {

// Before the recorder's own constructor, which reads the variable.
struct TestSession {
  TestSession() {
    std::string name = "/dev/shm/rankscope-test-XXXXXX";
    folder = std::make_unique<drain::SessionFolder>(mkdtemp(name.data()), options::Settings());
    setenv(wire::kSessionVariable, ("0,1," + name).c_str(), 1);
  }
  ~TestSession() { os::remove_tree(folder->path()); }
  std::unique_ptr<drain::SessionFolder> folder;
};
const TestSession session __attribute__((init_priority(101)));

wire::RingHeader* ring_of(const recorder::Thread& thread) {
  return reinterpret_cast<wire::RingHeader*>(thread.unfinished_calls() -
                                             offsetof(wire::RingHeader, unfinished_calls));
}

// RingRecord N holds N, and a tail of a seeded length filled with its low byte.
void write_records(std::uint32_t count) {
  std::minstd_rand lengths(count);
  for (std::uint32_t number = 0; number < count; ++number) {
    const std::string tail(lengths() % (number % 100 == 0 ? 16000 : 200),
                           static_cast<char>(number | 1));
    recorder::this_thread()->append(wire::RecordHeader{.kind = wire::kNote, .value = number}, tail);
  }
}

// Gives how many records came whole and in order.
std::uint32_t read_records(wire::RingHeader* ring, std::uint32_t count) {
  drain::RingReader reader(ring);
  std::minstd_rand lengths(count);
  std::uint32_t number = 0;
  for (drain::RingRecord record{}; number < count; reader.release()) {
    session.folder->control().heartbeat.fetch_add(1);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    reader.refresh(false);
    for (; reader.peek(record, ~0ULL); reader.take(record.bytes.size())) {
      if (record.header.kind == wire::kStall) continue;
      const std::string tail(lengths() % (number % 100 == 0 ? 16000 : 200),
                             static_cast<char>(number | 1));
      if (record.header.value != number || record.text<wire::RecordHeader>() != tail) return number;
      ++number;
    }
    if (reader.take_damage() != 0) return number;
  }
  return number;
}

TEST(Ring, ThreadsLoseNothingThroughSeveralLaps) {
  std::vector<std::jthread> threads;
  for (std::uint32_t count = 80'000; count < 80'004; ++count) {
    threads.emplace_back([count] {
      auto read =
          std::async(std::launch::async, read_records, ring_of(*recorder::this_thread()), count);
      errno = EDOM;
      write_records(count);
      EXPECT_EQ(errno, EDOM);
      EXPECT_EQ(read.get(), count);
    });
  }
}

TEST(Ring, WithTheAgentGoneEventsAreDroppedAndCounted) {
  constexpr std::uint32_t kCount = 300'000;
  const os::Mapping page(os::open_file(session.folder->path() / "p1", O_RDWR).get(),
                         wire::kPageBytes);
  const std::uint64_t lost_before = page.as<wire::ProcessPage>()->lost_events;
  std::jthread([&] {
    recorder::Thread& thread = *recorder::this_thread();
    for (std::uint32_t number = 0; number < kCount; ++number) {
      thread.append(wire::RecordHeader{.kind = wire::kNote});
    }
    drain::RingReader reader(ring_of(thread));
    reader.refresh(true);
    std::uint32_t kept = 0;
    for (drain::RingRecord record{}; reader.peek(record, ~0ULL); reader.take(record.bytes.size()))
      ++kept;
    EXPECT_LT(kept, kCount);
    EXPECT_EQ(kept + page.as<wire::ProcessPage>()->lost_events - lost_before, kCount);
  });
}

TEST(Ring, AnAgentThatNeverTakesTheRingIsNotWaitedForAndTheGapIsMarked) {
  const std::jthread beating([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      session.folder->control().heartbeat.fetch_add(1);
    }
  });
  std::jthread([] {
    recorder::Thread& thread = *recorder::this_thread();
    for (int number = 0; number < 300'000; ++number) {
      thread.append(wire::RecordHeader{.kind = wire::kNote});
    }
    drain::RingReader reader(ring_of(thread));
    drain::RingRecord record{};
    for (reader.refresh(false); reader.peek(record, ~0ULL);) reader.take(record.bytes.size());
    reader.release();
    thread.append(wire::RecordHeader{.kind = wire::kNote});
    reader.refresh(false);
    ASSERT_TRUE(reader.peek(record, ~0ULL));
    EXPECT_EQ(record.header.kind, wire::kGap);
  });
}

}  // namespace
}  // namespace rankscope
