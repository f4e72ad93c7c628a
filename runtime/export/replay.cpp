#include "runtime/export/replay.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "runtime/sort/sorter.hpp"

template <>
struct rankscope::spool::Layout<rankscope::exporting::Endpoint> {
  using Row = exporting::Endpoint;
  static constexpr auto kTime = &Row::time_ns;
  static constexpr std::tuple kNoisy{&Row::message};
  static constexpr std::tuple kSteady{&Row::bytes, &Row::track, &Row::rank,   &Row::peer,
                                      &Row::tag,   &Row::comm,  &Row::is_send};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row& row) { return 2U * row.track + row.is_send; }
};

namespace rankscope::exporting {
namespace {

constexpr std::size_t kSortBytes = 48 << 20;

Rows<char> chosen_ranks(const Profile& profile, const Selection& selection) {
  Rows<char> chosen(profile.ranks.size(), selection.ranks.empty() ? 1 : 0);
  for (const std::int32_t rank : selection.ranks) chosen[rank] = 1;
  return chosen;
}

class Replay {
 public:
  Replay(const Profile& profile, const Request& request, std::span<const std::int32_t> tracks,
         Player& player)
      : profile_(profile), request_(request), player_(player), tracks_(profile.tracks.size()) {
    for (const std::int32_t track : tracks) tracks_[track].played = true;
  }

  void sort_messages() {
    const Rows<char> chosen = chosen_ranks(profile_, request_.selection);
    const auto is_chosen = [&](std::int32_t rank) { return chosen.has(rank) && chosen[rank] != 0; };
    const auto in_window = [&](std::int64_t time) {
      return time >= request_.selection.from_ns && time < request_.selection.to_ns;
    };
    Scan<MessageRow> rows(profile_.reader, request_.selection,
                          [&](double) { request_.progress(0); });
    for (std::int64_t number = 0; const MessageRow* row = rows.next(); ++number) {
      if (!is_chosen(row->source) || !is_chosen(row->dest)) continue;
      if (!in_window(row->send_ns) || !in_window(row->recv_ns)) continue;
      add({row->send_ns, number, row->bytes, row->send_track, row->source, row->dest, row->tag,
           row->comm, 1});
      add({row->recv_ns, number, row->bytes, row->recv_track, row->dest, row->source, row->tag,
           row->comm, 0});
    }
    while (!endpoints_.prepare()) request_.progress(0);
    take_endpoint();
  }

  void play(const EventRow& row) {
    if (!tracks_[row.track].played) return;
    const std::int64_t from = bounded(request_.selection.from_ns);
    const std::int64_t to = bounded(request_.selection.to_ns);
    now_ = std::max({now_, from, bounded(row.start_ns)});
    play_messages_before(now_, end_of(row) <= now_ ? std::optional(row.track) : std::nullopt);
    PlayedEvent event{{row, std::max(now_, std::min(end_of(row), to))},
                      row.start_ns < from || end_of(row) > to};
    event.start_ns = now_;
    enter(row.track, event);
  }

  void finish() {
    play_messages_before(kLatestNs + 1);
    for (std::int32_t track = -1; track < std::ssize(tracks_); ++track) {
      for (Lane& lane : tracks_[track].lanes) leave_before(lane, kLatestNs + 1);
    }
  }

 private:
  struct Lane {
    Player::Lane handle;
    std::vector<PlayedEvent> open;
  };
  struct Track {
    bool played = false;
    std::vector<Lane> lanes;
    std::size_t latest_lane = 0;  // where the call that sends or receives is
  };

  void add(Endpoint endpoint) {
    if (endpoint.track < 0) endpoint.track = profile_.ranks[endpoint.rank].first_thread;
    endpoint.time_ns = bounded(endpoint.time_ns);
    if (tracks_[endpoint.track].played) endpoints_.add(endpoint);
  }

  Lane& lane_of(std::int32_t track, std::size_t ordinal) {
    std::vector<Lane>& lanes = tracks_[track].lanes;
    if (ordinal == lanes.size()) lanes.push_back({player_.open_lane(track, ordinal)});
    return lanes[ordinal];
  }

  void leave_before(Lane& lane, std::int64_t time_ns) {
    for (; !lane.open.empty() && lane.open.back().end_ns < time_ns; lane.open.pop_back()) {
      player_.leave(lane.handle, lane.open.back());
    }
  }

  void enter(std::int32_t track, const PlayedEvent& event) {
    for (std::size_t ordinal = 0;; ++ordinal) {
      Lane& lane = lane_of(track, ordinal);
      leave_before(lane, event.start_ns + 1);
      if (!lane.open.empty() && lane.open.back().end_ns < event.end_ns) continue;
      player_.enter(lane.handle, event);
      lane.open.push_back(event);
      tracks_[track].latest_lane = ordinal;
      return;
    }
  }

  // A send happens as its call begins and a receive as its call ends, so each lies inside it.
  // A call can be too short for the clock. The receives of its `instant_track` must wait for it.
  void play_messages_before(std::int64_t time_ns, std::optional<std::int32_t> instant_track = {}) {
    for (; has_next_ && next_.time_ns + next_.is_send <= time_ns; take_endpoint()) {
      Lane& lane = lane_of(next_.track, tracks_[next_.track].latest_lane);
      leave_before(lane, next_.time_ns);
      const bool ends_a_call = !lane.open.empty() && lane.open.back().end_ns == next_.time_ns;
      if (next_.track == instant_track && next_.time_ns == time_ns && !ends_a_call) return;
      player_.message(lane.handle, next_);
    }
  }

  void take_endpoint() { has_next_ = endpoints_.read({&next_, 1}) == 1; }

  const Profile& profile_;
  const Request& request_;
  Player& player_;
  Rows<Track> tracks_;
  sort::Sorter<Endpoint> endpoints_{{std::filesystem::temp_directory_path()}, kSortBytes};
  Endpoint next_{};
  bool has_next_ = false;
  std::int64_t now_ = 0;
};

}  // namespace

std::vector<std::int32_t> chosen_tracks(const Profile& profile, const Selection& selection) {
  const Rows<char> chosen = chosen_ranks(profile, selection);
  std::vector<std::int32_t> tracks;
  for (std::int32_t track = -1; track < std::ssize(profile.tracks); ++track) {
    if (chosen[profile.tracks[track].rank] != 0) tracks.push_back(track);
  }
  const auto key = [&](std::int32_t row) {
    const model::Track& track = profile.tracks[row];
    // As unsigned, the launcher's rank of -1 comes last.
    return std::tuple(static_cast<std::uint32_t>(track.rank), track.is_stream, track.process, row);
  };
  std::sort(tracks.begin(), tracks.end(), [&](auto a, auto b) { return key(a) < key(b); });
  return tracks;
}

void replay(const Profile& profile, const Request& request, std::span<const std::int32_t> tracks,
            Player& player) {
  Replay replay(profile, request, tracks, player);
  replay.sort_messages();
  Scan<EventRow> rows(profile.reader, request.selection, request.progress);
  while (const EventRow* row = rows.next()) replay.play(*row);
  replay.finish();
}

void each_metric_sample(const Profile& profile, Selection selection,
                        const std::function<void(const MetricRow&)>& visit) {
  const Rows<char> ranks = chosen_ranks(profile, selection);
  Rows<char> nodes(profile.nodes.size(), selection.ranks.empty() ? 1 : 0);
  for (const std::int32_t rank : std::exchange(selection.ranks, {}))
    nodes[profile.ranks[rank].node] = 1;
  for (Scan<MetricRow> rows(profile.reader, selection); const MetricRow* row = rows.next();) {
    MetricRow sample = *row;
    sample.time_ns = bounded(sample.time_ns);
    if (std::isfinite(row->value) && (row->rank >= 0 ? ranks[row->rank] : nodes[row->node]) != 0)
      visit(sample);
  }
}

}  // namespace rankscope::exporting
