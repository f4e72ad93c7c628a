// One thread's way into the spool's events.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/spool/block.hpp"

namespace rankscope::spool {

constexpr std::size_t kMaxLanes = 32;

// All that differs between the events of one Series.
struct Occurrence {
  std::int64_t start_ns = 0;
  std::int64_t duration_ns = 0;
  std::int64_t bytes = kNone;
  std::int64_t message_index = 0;
  std::int64_t received_ns = 0;
  std::int32_t sequence = kNone;

  [[nodiscard, gnu::always_inline]] Event of(Event event) const {
    event.start_ns = start_ns;
    event.duration_ns = duration_ns;
    event.bytes = bytes;
    event.message_index = message_index;
    event.received_ns = received_ns;
    event.sequence = sequence;
    return event;
  }
};

// Events that are alike, such as the sends from one line to one peer. Programs repeat themselves,
// so most of an event need not be compared with the last one, or even be put together.
struct Series {
  Event common;
  std::uint64_t id = 0;  // No two with different `common` have had the same. 0 is no series.
};

// Which of an Occurrence's last three fields a series uses. The others must have their defaults.
enum class Numbering : std::uint8_t { kNone, kSend, kReceive, kCollective };

class Lane {
 public:
  virtual ~Lane() = default;

  void add(const Event& event);

  template <Numbering kNumbering>
  [[gnu::always_inline]] void add(const Series& series, const Occurrence& it) {
    constexpr bool kReceives = kNumbering == Numbering::kReceive;
    constexpr auto kMask = [](auto member, bool is_used) {
      return is_used ? codec::mask_of<Event>(member) : 0;
    };
    constexpr std::uint32_t kVarying =
        kMask(&Event::bytes, true) |
        kMask(&Event::message_index, kReceives || kNumbering == Numbering::kSend) |
        kMask(&Event::received_ns, kReceives) |
        kMask(&Event::sequence, kNumbering == Numbering::kCollective);
    const auto slot = static_cast<std::uint8_t>(series.id);
    if (slot_owners_[slot] != series.id || it.start_ns <= stragglers_end_ns_) [[unlikely]] {
      return add_first(series, Occurrence(it));
    }
    const Event row = it.of({.flags = series.common.flags,
                             .role = kReceives ? MessageRole::kReceive : MessageRole::kNeither});
    block_.count(row);
    block_.encoder.add<kVarying>(row, slot);
    if (block_.encoder.full()) [[unlikely]] {
      flush();
    }
  }

  virtual void flush() = 0;

 protected:
  // For an event that began in the run's start, which is kept apart.
  virtual void add_straggler(const Event& event) = 0;
  void pack();

  std::int64_t stragglers_end_ns_ = kNever;
  Block<Event> block_;

 private:
  void add_first(const Series& series, const Occurrence& it);
  void add(const Event& event, std::uint8_t slot, std::uint64_t series_id);

  std::array<std::uint64_t, codec::kSlots> slot_owners_{};  // the series of each one's last row
};

}  // namespace rankscope::spool
