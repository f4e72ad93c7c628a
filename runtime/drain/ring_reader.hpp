#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "runtime/drain/record_run.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::drain {

// The agent's end of one thread's ring. Whatever the ring holds, it stays inside it and moves on,
// so that a thread never waits for it in vain.
class RingReader {
 public:
  // `ring` is followed by its records, kPageBytes from its start.
  explicit RingReader(wire::RingHeader* ring)
      : ring_(ring), data_(reinterpret_cast<const std::byte*>(ring) + wire::kPageBytes) {
    ring->is_taken.store(1);
  }

  // Looks at how far the thread has come. `is_last` says that it has ended.
  void refresh(bool is_last);

  // Finds the next record, if there is one, without taking it. `time_ns` is not filled in.
  // Ticks after `newest_ticks` have not happened yet, so they are damage.
  bool peek(RingRecord& record, std::uint64_t newest_ticks) {
    while (position_ < head_) {
      if (read_record(record, data_ + position_ % wire::kRingBytes, room(), newest_ticks) &&
          record.header.kind > wire::kSkipToLapEnd) {
        return true;
      }
      skip();
    }
    return false;
  }

  void take(std::size_t bytes) { position_ += bytes; }

  // How much of this chunk is committed and may hold records. Its last word is kept for a skip.
  [[nodiscard]] std::size_t room() const {
    const std::size_t in_chunk = wire::kChunkBytes - position_ % wire::kChunkBytes;
    return std::min<std::size_t>(head_ - position_, in_chunk - sizeof(std::uint64_t));
  }

  // Lets the thread reuse what has been taken.
  void release() { ring_->tail.store(position_, std::memory_order_release); }

  [[nodiscard]] bool is_drained() const { return position_ >= head_; }
  [[nodiscard]] std::uint64_t waiting_bytes() const { return is_drained() ? 0 : head_ - position_; }

  // An estimate of the records lost to damage since the last call.
  std::int64_t take_damage() { return std::exchange(damaged_records_, 0); }

 private:
  void skip();
  void give_up_until(std::uint64_t position);

  wire::RingHeader* ring_;
  const std::byte* data_;
  std::uint64_t position_ = 0;
  std::uint64_t head_ = 0;
  bool doubted_head_ = false;
  std::int64_t damaged_records_ = 0;
};

}  // namespace rankscope::drain
