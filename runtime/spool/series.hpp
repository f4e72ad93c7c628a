// Events that are alike, such as the sends from one line to one peer. Programs repeat themselves,
// so such events are stored by column, and never put together or compared field by field.
//
// A block's third frame holds strands. Each continues one of the block's rows with more events:
//
//   strand:  the row's number (4 bytes) | Numbering (1) | events (1) | a column per Step in use
//   column:  the least value (4) | bits per value (1) | words of 16 bytes
//
// A word is four 32-bit lanes. Lane n has the values n, n + 4, ..., less the least, from bit 0 up.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "runtime/spool/event.hpp"

namespace rankscope::spool {

struct Series {
  Event common;
  std::uint64_t id = 0;  // No two with different `common` have had the same. 0 is no series.
};

// All that differs between the events of one series.
struct Occurrence {
  std::int64_t start_ns = 0;
  std::int64_t duration_ns = 0;
  std::int64_t bytes = kNone;
  std::int64_t message_index = 0;
  std::int64_t received_ns = 0;
  std::int32_t sequence = kNone;

  [[nodiscard]] Event of(Event event) const {
    event.start_ns = start_ns;
    event.duration_ns = duration_ns;
    event.bytes = bytes;
    event.message_index = message_index;
    event.received_ns = received_ns;
    event.sequence = sequence;
    return event;
  }
};

// Which of an Occurrence's last three fields a series uses. The others must have their defaults.
enum class Numbering : std::uint8_t { kNone, kSend, kCollective, kReceive };

struct Strand {
  // What is stored of an event. Each is below 2^31.
  enum Step : std::uint8_t {
    kStart,     // less the last event's
    kDuration,  // as it is
    kBytes,     // plus one
    kNumber,    // the message index or the sequence, less the last event's
    kReceipt,   // less the call's end
    kStepCount
  };
  static constexpr std::size_t kMaxEvents = 128;
  static constexpr std::size_t kMaxBytes = 6 + kStepCount * (5 + 4 * kMaxEvents);

  [[nodiscard]] static constexpr int steps_of(Numbering numbering) {
    if (numbering == Numbering::kNone) return kNumber;
    return numbering == Numbering::kReceive ? kStepCount : kReceipt;
  }

  // Turns the event before that one into that one.
  void advance(Event& event, std::size_t index) const;
  // Gives the end of what it wrote. It overwrites the steps.
  char* pack(char* out, std::uint32_t row);

  std::uint32_t events = 0;
  Numbering numbering = Numbering::kNone;
  alignas(16) std::array<std::array<std::int32_t, kMaxEvents>, kStepCount> steps{};
};

// Says by one event whether those of its series are worth unpacking. An empty one takes all.
using SeriesFilter = std::function<bool(const Event&)>;

// Appends the events of a frame of strands to the rows that they continue. Throws Damaged, also if
// there would be more than `limit` rows.
void unpack_strands(std::string_view frame, std::vector<Event>& rows, std::size_t limit,
                    const SeriesFilter& is_wanted = {});

}  // namespace rankscope::spool
