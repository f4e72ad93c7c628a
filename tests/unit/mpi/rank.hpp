// An MPI decoder with a process around it, fed with records as the recorder would write them.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "runtime/drain/decoder.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/wire/mpi_records.hpp"

namespace rankscope::drain::mpi_test {

using namespace wire::mpi;

constexpr std::uint64_t kWorldHandle = 100;
enum Function : std::uint32_t { kTest, kIprobe, kAnyCall, kWait };

struct Node : spool::Sink {
  void append(const spool::Event& event) override { events.push_back(event); }
  void append(const spool::Metric& /*metric*/) override {}
  void append(const spool::Sample& /*sample*/) override {}

  [[nodiscard]] std::vector<std::string> note_codes() const {
    std::vector<std::string> codes;
    for (const NoteRow& note : recording.notes()) codes.push_back(note.code);
    return codes;
  }

  std::vector<spool::Event> events;
  Recording recording{*this};
};

template <typename Item>
std::string_view as_tail(const std::vector<Item>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
}

// Each call lasts from `now` to `now` + 5, and the next starts at `now` + 10.
struct Rank {
  Rank(Node& node, int rank, int size) : process(node.recording, clock, window, {}) {
    EXPECT_TRUE(feed(MarkRecord{header(kFunctionNames)}, "Test Iprobe Call Wait "));
    EXPECT_TRUE(feed(WorldRecord{header(kWorld), kWorldHandle, kWorldHandle + 1, rank, size},
                     std::string_view("\0MPI 1, more", 12)));
  }

  [[nodiscard]] wire::RecordHeader header(std::uint8_t kind, std::uint8_t flags = 0,
                                          std::uint32_t function = kAnyCall) const {
    return {.kind = kind, .flags = flags, .value = function, .ticks = now + 5};
  }

  template <typename Fields>
  bool feed(const Fields& fields, std::string_view tail = {}) {
    std::string bytes(reinterpret_cast<const char*>(&fields), sizeof(fields));
    bytes += tail;
    RingRecord record = {.bytes = std::as_bytes(std::span(bytes))};
    EXPECT_TRUE(record.read(record.header));
    record.time_ns = static_cast<std::int64_t>(record.header.ticks);
    now += 10;
    return decoder->decode(process.main_thread(), record);
  }

  void call(Kind kind, Envelope envelope, std::int64_t bytes = kNone) {
    EXPECT_TRUE(feed(CallRecord{header(kind), now, envelope, bytes}));
  }

  void post(Kind kind, Envelope envelope, std::uint64_t request) {
    EXPECT_TRUE(feed(RequestRecord{{header(kind, kNonblocking), now, envelope, kNone}, request}));
  }

  void wait(Completion completion, std::uint64_t since = 0) {
    EXPECT_TRUE(feed(ListRecord{header(kComplete, 0, kWait), since != 0 ? since : now},
                     as_tail<Completion>({completion})));
  }

  void make_comm(std::uint64_t handle, const std::vector<RankRun>& members, int rank) {
    EXPECT_TRUE(feed(HandleRecord{header(kMembers), now, handle}, as_tail(members)));
    EXPECT_TRUE(feed(NewCommRecord{header(kNewComm), handle, kWorldHandle, rank}));
  }

  void end(const ThreadState& state = {}) {
    const auto end_ns = static_cast<std::int64_t>(now);
    decoder->thread_ended(process.main_thread(), std::as_bytes(std::span(&state, 1)), end_ns);
    decoder->process_ended(end_ns);
  }

  TickClock clock;
  Window window;
  Process process;
  std::unique_ptr<Decoder> decoder = make_mpi_decoder(process);
  std::uint64_t now = 1000;
};

}  // namespace rankscope::drain::mpi_test
