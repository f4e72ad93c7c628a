#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/drain/decoder.hpp"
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
      if (read(record, data_ + position_ % wire::kRingBytes, room(), newest_ticks)) return true;
      skip();
    }
    return false;
  }

  void take(const RingRecord& record) { position_ += record.bytes.size(); }

  // Takes the record that peek() found, and those after it in its chunk up to `until_ticks`.
  template <typename Use>
  [[gnu::always_inline]] void take_run(RingRecord record, std::uint64_t until_ticks, Use use) {
    const std::byte* const first = record.bytes.data();
    const std::byte* const end = first + room();
    const std::byte* place = first;
    do {
      __builtin_prefetch(place + 1024);  // It is still in the cache of the rank's core.
      place += record.bytes.size();
      use(record);
    } while (read(record, place, end - place, until_ticks));
    position_ += place - first;
  }

  // Lets the thread reuse what has been taken.
  void release() { ring_->tail.store(position_, std::memory_order_release); }

  [[nodiscard]] bool is_drained() const { return position_ >= head_; }

  // An estimate of the records lost to damage since the last call.
  std::int64_t take_damage() { return std::exchange(damaged_records_, 0); }

 private:
  // How much of this chunk is committed and may hold records. Its last word is kept for a skip.
  [[nodiscard]] std::size_t room() const {
    const std::size_t in_chunk = wire::kChunkBytes - position_ % wire::kChunkBytes;
    return std::min<std::size_t>(head_ - position_, in_chunk - sizeof(std::uint64_t));
  }

  [[gnu::always_inline]] static bool read(RingRecord& record, const std::byte* place,
                                          std::size_t room, std::uint64_t newest_ticks) {
    if (room < sizeof(wire::RecordHeader)) return false;
    std::memcpy(&record.header, place, sizeof(wire::RecordHeader));
    const std::size_t bytes = record.header.bytes;
    record.bytes = {place, bytes};
    return record.header.kind > wire::kSkipToLapEnd && bytes >= sizeof(wire::RecordHeader) &&
           bytes % 8 == 0 && bytes <= room && record.header.ticks <= newest_ticks;
  }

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
