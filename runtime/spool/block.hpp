#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "runtime/spool/format.hpp"
#include "runtime/spool/series.hpp"

namespace rankscope::spool {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min();
constexpr std::size_t kMaxBlockRows = codec::kStreamBytes;
constexpr std::size_t kMaxStrandBytes = codec::kStreamBytes + Strand::kMaxBytes;

// Rows on their way to a segment. It is filled, packed, stored by a Stream, and begun again.
template <typename Row>
struct Block {
  void begin() {
    header = {.stream = Layout<Row>::kStream, .latest_ns = kNever};
    message_only_rows = 0;
    earliest_ns = INT64_MAX;
  }

  // The encoder must not be full.
  void add(const Row& row) {
    count(row, 1, Layout<Row>::end_ns(row));
    earliest_ns = std::min(earliest_ns, row.*Layout<Row>::kTime);
    encoder.add(row);
  }

  void count(const Row& like, std::uint32_t rows, std::int64_t latest_ns) {
    header.rows += rows;
    header.latest_ns = std::max(header.latest_ns, latest_ns);
    if constexpr (requires { like.flags; })
      message_only_rows += (like.flags & kMessageOnly) != 0 ? rows : 0;
  }

  // Leaves room for the header at the start of `packed`.
  void pack(std::string_view strands = {}) {
    if (header.rows == 0) return;
    packed.resize(sizeof header);
    encoder.pack(packed);
    if (!strands.empty()) append_frame(packed, strands, Content::kNoise);
    header.packed_bytes = packed.size() - sizeof header;
  }

  BlockHeader header{.stream = Layout<Row>::kStream, .latest_ns = kNever};
  std::int64_t message_only_rows = 0;
  std::int64_t earliest_ns = INT64_MAX;  // the first start; a strand's is that of its row
  std::string packed;
  Encoder<Row> encoder;
};

// Replaces `rows` with those of a block's frames. Throws Damaged.
template <typename Row>
void unpack_block(std::string_view frames, std::vector<Row>& rows,
                  const SeriesFilter& is_wanted = {}) {
  rows.clear();
  Decoder<Row> decoder(frames);
  while (!decoder.done()) rows.push_back(decoder.next());
  if constexpr (std::is_same_v<Row, Event>) {
    frames.remove_prefix(decoder.packed_bytes());
    if (frames.empty() || (is_wanted && std::ranges::none_of(rows, is_wanted))) return;
    unpack_strands(take_frame(frames, kMaxStrandBytes), rows, kMaxBlockRows, is_wanted);
  }
}

}  // namespace rankscope::spool
