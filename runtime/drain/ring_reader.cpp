#include "runtime/drain/ring_reader.hpp"

#include <algorithm>

namespace rankscope::drain {

void RingReader::refresh(bool is_last) {
  constexpr std::uint64_t kFarthest = 1ULL << 62;
  const std::uint64_t head = ring_->head.load(std::memory_order_acquire);
  if (head % 8 == 0 && head - position_ <= wire::kRingBytes) {
    head_ = head;
    doubted_head_ = false;
  } else if (std::exchange(doubted_head_, true) || is_last) {
    // The thread's next commit mends a scribbled head, so only a second one is believed.
    give_up_until(std::min(head - head % 8, kFarthest));
    head_ = position_;
  }
}

void RingReader::skip() {
  const auto kind = static_cast<std::uint8_t>(data_[position_ % wire::kRingBytes]);
  const std::uint64_t stride = kind == wire::kSkipToLapEnd ? wire::kRingBytes : wire::kChunkBytes;
  const std::uint64_t next = position_ - position_ % stride + stride;
  const std::uint64_t chunk_end = position_ - position_ % wire::kChunkBytes + wire::kChunkBytes;
  // A thread leaves a chunk only when the next record does not fit.
  const bool is_skip = (kind == wire::kSkipToChunkEnd || kind == wire::kSkipToLapEnd) &&
                       next <= head_ && chunk_end - position_ <= wire::kMaxRecordBytes;
  if (is_skip) {
    position_ = next;
  } else {
    give_up_until(std::min(chunk_end, head_));
  }
  release();
}

void RingReader::give_up_until(std::uint64_t position) {
  constexpr std::uint64_t kUsualRecordBytes = 40;
  if (position == position_) return;
  const std::uint64_t bytes = position > position_ ? position - position_ : 0;
  damaged_records_ += static_cast<std::int64_t>(
      std::max<std::uint64_t>(std::min(bytes, wire::kRingBytes) / kUsualRecordBytes, 1));
  position_ = position;
}

}  // namespace rankscope::drain
