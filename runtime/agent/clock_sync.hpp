#pragma once

#include <cstdint>
#include <optional>

#include "runtime/spool/catalog.hpp"

namespace rankscope::agent {

// One burst of round trips to the parent, of which the fastest is kept: it can be lopsided by no
// more than its own length, so half of that bounds the error.
class ClockSync {
 public:
  struct RoundTrip {
    std::int64_t sent_ns, answered_ns;     // on this node's clock
    std::int64_t received_ns, replied_ns;  // by the parent, on the first node's clock
    std::int64_t parent_error_ns;
  };

  // Gives the result once there have been enough.
  std::optional<spool::ClockBurst> add(const RoundTrip& trip) {
    const std::int64_t outward = trip.received_ns - trip.sent_ns;
    const std::int64_t homeward = trip.answered_ns - trip.replied_ns;
    const std::int64_t error_ns = (outward + homeward + 1) / 2 + trip.parent_error_ns;
    if (trips_++ == 0) first_ns_ = trip.sent_ns;
    if (trips_ == 1 || error_ns < best_.error_ns) {
      best_ = {trip.answered_ns, (homeward - outward) / 2, error_ns};
    }
    const bool is_slow = trip.answered_ns - first_ns_ > kLongEnoughNs;
    if (trips_ < (is_slow ? kMinTrips : kMaxTrips)) return std::nullopt;
    trips_ = 0;
    return best_;
  }

 private:
  static constexpr int kMinTrips = 8;
  static constexpr int kMaxTrips = 64;
  static constexpr std::int64_t kLongEnoughNs = 50'000'000;

  int trips_ = 0;
  std::int64_t first_ns_ = 0;
  spool::ClockBurst best_;
};

}  // namespace rankscope::agent
