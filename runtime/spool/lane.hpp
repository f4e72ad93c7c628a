// One thread's way into the spool's events.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "runtime/spool/block.hpp"

namespace rankscope::spool {

constexpr std::size_t kMaxLanes = 32;

class Lane {
 public:
  // A series has the slot that its id's low bits give, until another needs it.
  static constexpr std::size_t kSlots = 256;

  virtual ~Lane() = default;

  void add(const Event& event);

  template <Numbering kNumbering>
  void add(const Series& series, const Occurrence& it) {
    Open& open = *open_[series.id % kSlots];
    const std::int64_t number = number_of(it, kNumbering);
    const std::uint64_t end_ns = std::uint64_t{0} + it.start_ns + it.duration_ns;
    const std::array<std::uint64_t, Strand::kStepCount> steps = {
        std::uint64_t{0} + it.start_ns - open.last_start_ns, std::uint64_t{0} + it.duration_ns,
        std::uint64_t{1} + it.bytes,
        kNumbering == Numbering::kNone ? 0 : std::uint64_t{0} + number - open.last_number,
        kNumbering == Numbering::kReceive ? it.received_ns - end_ns : 0};
    if (open.series_id != series.id ||
        (steps[0] | steps[1] | steps[2] | steps[3] | steps[4]) > INT32_MAX) [[unlikely]] {
      // A copy, so that the usual case can keep `it` in registers.
      return begin_strand(series, Occurrence(it), kNumbering);
    }
    const std::size_t index = open.strand.events++;
    const auto keep = [&](Strand::Step step) {
      if (step < Strand::steps_of(kNumbering))
        open.strand.steps[step][index] = static_cast<std::int32_t>(steps[step]);
    };
    keep(Strand::kStart);
    keep(Strand::kDuration);
    keep(Strand::kBytes);
    keep(Strand::kNumber);
    keep(Strand::kReceipt);
    open.last_start_ns = it.start_ns;
    if (kNumbering != Numbering::kNone) open.last_number = number;
    open.latest_ns =
        std::max(open.latest_ns, static_cast<std::int64_t>(end_ns + steps[Strand::kReceipt]));
    if (index + 1 == Strand::kMaxEvents) [[unlikely]] {
      finish(open);
    }
  }

  // Stores all that it holds.
  void flush();

 protected:
  Lane();

  // Stores the block, which is packed. After the `last` of a flush, the lane may change streams.
  virtual void store(Block<Event>& block, bool is_last) = 0;
  // Events that began by this time may belong to the run's start or an excerpt, which are kept
  // apart.
  virtual void add_straggler(const Event& event) = 0;
  std::int64_t stragglers_end_ns_ = kNever;

 private:
  // A series' latest events, which are in no block yet.
  struct Open {
    std::uint64_t series_id = 0;
    std::int64_t last_start_ns = 0, last_number = 0, latest_ns = 0;
    Strand strand;
    Event first;
  };

  static constexpr std::int64_t number_of(const Occurrence& it, Numbering numbering) {
    return numbering == Numbering::kCollective ? it.sequence : it.message_index;
  }
  void begin_strand(const Series& series, const Occurrence& it, Numbering numbering);
  void finish(Open& open);
  void move_to_block(Open& open);
  void make_room();
  void store_block(bool is_last);
  [[nodiscard]] bool is_nearly_full() const;

  Open unused_;  // stands in for the slots that no series has had, which saves their memory
  std::array<Open*, kSlots> open_{};
  std::vector<std::unique_ptr<Open>> made_;
  Block<Event> block_;
  std::size_t strand_bytes_ = 0;
  std::array<char, kMaxStrandBytes> strands_{};
};

}  // namespace rankscope::spool
