// Plays the timeline and the messages as trace formats want them: on each lane, properly nested
// enters and leaves in time order.
//
// A track is one lane until events overlap without nesting, as NVTX start/end ranges may; those
// move to further lanes. Events are cut to the window. A message is played when both of its ends
// are in the window and on chosen ranks.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/export/export.hpp"

namespace rankscope::exporting {

// Times that no sum can overflow, whatever a damaged file holds.
constexpr std::int64_t kLatestNs = std::numeric_limits<std::int64_t>::max() / 8;
constexpr std::int64_t bounded(std::int64_t ns) {
  return std::clamp<std::int64_t>(ns, 0, kLatestNs);
}
constexpr std::int64_t end_of(const EventRow& row) {
  return bounded(std::clamp(row.start_ns, -kLatestNs, kLatestNs) + bounded(row.duration_ns));
}

struct PlayedEvent : Event {
  bool cut;  // to the window
};

// A send or a receive. At equal times, receives come first.
struct Endpoint {
  std::int64_t time_ns, message;  // The number of the message is the same at both ends.
  std::int64_t bytes;
  std::int32_t track, rank, peer, tag, comm, is_send;

  [[nodiscard]] std::uint64_t lead() const { return time_ns; }
  bool operator<(const Endpoint& other) const {
    return std::tie(time_ns, is_send, message) <
           std::tie(other.time_ns, other.is_send, other.message);
  }
};

class Player {
 public:
  using Lane = std::size_t;

  virtual ~Player() = default;
  // `ordinal` is 0 for a track's first lane. The result is passed to the other methods.
  virtual Lane open_lane(std::int32_t track, std::size_t ordinal) = 0;
  virtual void enter(Lane lane, const PlayedEvent& event) = 0;
  virtual void leave(Lane lane, const PlayedEvent& event) = 0;
  virtual void message(Lane lane, const Endpoint& endpoint) = 0;
};

// The tracks of the chosen ranks, by rank, then threads before streams.
std::vector<std::int32_t> chosen_tracks(const Profile& profile, const Selection& selection);

// Plays what happened on `tracks`.
void replay(const Profile& profile, const Request& request, std::span<const std::int32_t> tracks,
            Player& player);

// The selected, finite samples of /metrics. A choice of ranks keeps their nodes' series.
void each_metric_sample(const Profile& profile, Selection selection,
                        const std::function<void(const MetricRow&)>& visit);

}  // namespace rankscope::exporting
