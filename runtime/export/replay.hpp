// Plays the timeline and the messages as trace formats want them: on each lane, properly nested
// enters and leaves in time order.
//
// A track is one lane until events overlap without nesting, as NVTX start/end ranges may; those
// move to further lanes. Events are cut to the window. A message is played when both of its ends
// are in the window and on chosen ranks.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/export/catalog.hpp"
#include "runtime/export/endpoints.hpp"
#include "runtime/export/export.hpp"

namespace rankscope::exporting {

struct Event {
  std::int64_t start_ns, end_ns, bytes, correlation;
  std::int32_t rank, name, phase, peer, tag, comm, sequence, calls, kernel_config;
  double payload;
  bool unfinished, cut;
};

class Player {
 public:
  using Lane = std::size_t;

  virtual ~Player() = default;
  // `ordinal` is 0 for a track's first lane. The result is passed to the other methods.
  virtual Lane open_lane(std::int32_t track, std::size_t ordinal) = 0;
  virtual void enter(Lane lane, const Event& event) = 0;
  virtual void leave(Lane lane, const Event& event) = 0;
  virtual void message(Lane lane, const Endpoint& endpoint) = 0;
};

// The tracks of the chosen ranks, by rank, then threads before streams.
std::vector<std::int32_t> chosen_tracks(const Catalog& catalog, const Selection& selection);

// Plays what happened on `tracks`.
void replay(const Reader& reader, const Catalog& catalog, const Request& request,
            std::span<const std::int32_t> tracks, Player& player);

}  // namespace rankscope::exporting
