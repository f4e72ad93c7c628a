#pragma once

#include <algorithm>
#include <limits>
#include <string>

#include "runtime/spool/format.hpp"

namespace rankscope::spool {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min();

// Rows on their way to a segment. It is filled, packed, stored by a Stream, and begun again.
template <typename Row>
struct Block {
  void begin(std::int64_t now_drained_ns) {
    header = {.stream = Layout<Row>::kStream, .latest_ns = kNever};
    message_only_rows = 0;
    drained_ns = now_drained_ns;
  }

  // The encoder must not be full.
  void add(const Row& row) { add(row, static_cast<std::uint8_t>(Layout<Row>::kind(row))); }
  void add(const Row& row, std::uint8_t slot) {
    count(row);
    encoder.template add<~0U>(row, slot);
  }

  [[gnu::always_inline]] void count(const Row& row) {
    if constexpr (requires { row.flags; }) {
      if ((row.flags & kMessageOnly) != 0) [[unlikely]] {
        ++message_only_rows;
      }
    }
    header.latest_ns = std::max(header.latest_ns, Layout<Row>::end_ns(row));
  }

  // Leaves room for the header at the start of `packed`.
  void pack() {
    header.rows = encoder.rows();
    if (header.rows == 0) return;
    packed.resize(sizeof header);
    encoder.pack(packed);
    header.packed_bytes = packed.size() - sizeof header;
  }

  BlockHeader header{.stream = Layout<Row>::kStream, .latest_ns = kNever};
  std::int64_t message_only_rows = 0;
  std::int64_t drained_ns = kNever;  // no row in it ended earlier
  std::string packed;
  Encoder<Row> encoder;
};

}  // namespace rankscope::spool
