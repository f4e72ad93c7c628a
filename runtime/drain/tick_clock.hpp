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

  [[nodiscard]] std::int64_t to_ns(std::uint64_t ticks) const {
    if (ticks - cached_.ticks >= cached_length_) [[unlikely]] {
      return to_ns_slowly(ticks);
    }
    return cached_.ns + scale(ticks - cached_.ticks, cached_.slope);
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
  std::int64_t to_ns_slowly(std::uint64_t ticks) const;

  std::vector<Line> lines_;
  Line whole_;
  mutable Line cached_;
  mutable std::uint64_t cached_length_ = 0;
};

}  // namespace rankscope::drain
