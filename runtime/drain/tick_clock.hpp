#pragma once

#include <cstdint>
#include <vector>

namespace rankscope::drain {

// Turns recorders' ticks into CLOCK_MONOTONIC, by straight lines between paired readings. A new
// clock takes ticks to be nanoseconds.
class TickClock {
 public:
  // Whether the kernel itself keeps time by the cycle counter, which is then steady across CPUs.
  static bool cycles_are_usable();

  // Ticks before the first point count as that point; those after the last are extrapolated.
  void add_point(std::uint64_t ticks, std::int64_t ns);

  // The part of a line that a caller used last, short enough for 64-bit products. With one each,
  // several threads can read one clock.
  struct Stretch {
    std::uint64_t ticks = 0, length = 0, slope = 0;
    std::int64_t ns = 0;
  };

  [[nodiscard]] std::int64_t to_ns(std::uint64_t ticks, Stretch& last) const {
    const std::uint64_t since = ticks - last.ticks;
    if (since >= last.length) [[unlikely]] {
      return to_ns_slowly(ticks, last);
    }
    return last.ns + static_cast<std::int64_t>(since * last.slope >> 32);
  }
  [[nodiscard]] std::int64_t to_ns(std::uint64_t ticks) const {
    Stretch none;
    return to_ns_slowly(ticks, none);
  }

  // A length of time, at the mean rate so far.
  [[nodiscard]] std::int64_t length_ns(std::uint64_t ticks) const {
    return scale(ticks % (1ULL << 56), whole_.slope);
  }

 private:
  struct Line {
    std::uint64_t ticks = 0;
    std::int64_t ns = 0;
    std::uint64_t slope = 1ULL << 32;  // nanoseconds per tick, with 32 fractional bits
  };

  static std::int64_t scale(std::uint64_t ticks, std::uint64_t slope) {
    return static_cast<std::int64_t>((static_cast<__uint128_t>(ticks) * slope) >> 32);
  }
  static void join(Line& line, const Line& next);
  [[gnu::noinline]] std::int64_t to_ns_slowly(std::uint64_t ticks, Stretch& last) const;

  std::vector<Line> lines_;
  Line whole_;
};

}  // namespace rankscope::drain
