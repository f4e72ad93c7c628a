#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "runtime/drain/decoder.hpp"
#include "runtime/drain/process.hpp"

namespace rankscope::drain {

// True if a record begins at `place`, with a sound size and no later than `newest_ticks`. It does
// not fill in `time_ns`.
[[gnu::always_inline]] inline bool read_record(RingRecord& record, const std::byte* place,
                                               std::size_t room, std::uint64_t newest_ticks) {
  if (room < sizeof(wire::RecordHeader)) return false;
  std::memcpy(&record.header, place, sizeof(wire::RecordHeader));
  const std::size_t bytes = record.header.bytes;
  record.bytes = {place, bytes};
  return bytes >= sizeof(wire::RecordHeader) && bytes % 8 == 0 && bytes <= room &&
         record.header.ticks <= newest_ticks;
}

inline std::uint64_t word_at(const std::byte* place) {
  std::uint64_t word = 0;
  std::memcpy(&word, place, sizeof word);
  return word;
}

// Records that follow each other in one thread's ring. A decoder takes them in a loop of its own,
// which saves a virtual call and its frame for each.
struct RecordRun {
  const Process& process;
  const std::byte* place;  // of the first that has not been taken
  const std::byte* end;
  std::uint64_t until_ticks;
  std::int64_t latest_ns;
  std::int64_t refused = 0;

  // Takes the next, if it is sound and of the source whose kinds begin at `first_kind`.
  [[gnu::always_inline]] bool take(RingRecord& record, std::uint8_t first_kind) {
    if (!read_record(record, place, end - place, until_ticks) ||
        (record.header.kind ^ first_kind) >= wire::kKindsPerSource ||
        record.header.kind <= wire::kSkipToLapEnd) {
      return false;
    }
    prefetch(place);
    place += record.bytes.size();
    record.time_ns = process.to_ns(record.header.ticks);
    latest_ns = std::max(latest_ns, record.time_ns);
    return true;
  }

  // What lies ahead is still in the cache of the rank's core.
  static void prefetch(const std::byte* place) { __builtin_prefetch(place + 1024); }
};

}  // namespace rankscope::drain
