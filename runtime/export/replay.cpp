#include "runtime/export/replay.hpp"

#include <algorithm>
#include <tuple>

#include "rankscope/schema.hpp"

namespace rankscope::exporting {
namespace {

Rows<char> chosen_ranks(const Catalog& catalog, const Selection& selection) {
  auto chosen = filled_rows<char>(catalog.ranks.size(), selection.ranks.empty() ? 1 : 0);
  for (const std::int32_t rank : selection.ranks) chosen[rank] = 1;
  return chosen;
}

class Replay {
 public:
  Replay(const Catalog& catalog, const Request& request, std::span<const std::int32_t> tracks,
         Player& player)
      : catalog_(catalog),
        request_(request),
        player_(player),
        tracks_(filled_rows<Track>(catalog.tracks.size())) {
    for (const std::int32_t track : tracks) tracks_[track].played = true;
  }

  void sort_messages(const Reader& reader) {
    const Rows<char> chosen = chosen_ranks(catalog_, request_.selection);
    const auto is_chosen = [&](std::int32_t rank) {
      return rank >= 0 && rank < chosen.size() && chosen[rank] != 0;
    };
    const auto in_window = [&](std::int64_t time) {
      return time >= request_.selection.from_ns && time < request_.selection.to_ns;
    };
    std::int64_t message = 0;
    Cursor cursor = reader.scan("messages", request_.selection);
    while (const Table* batch = cursor.next()) {
      const auto source = batch->int32("source"), dest = batch->int32("dest"),
                 tag = batch->int32("tag"), comm = batch->int32("comm"),
                 send_track = batch->int32("send_track"), recv_track = batch->int32("recv_track");
      const auto sent = batch->int64("send_ns"), received = batch->int64("recv_ns"),
                 bytes = batch->int64("bytes");
      for (std::size_t i = 0; i < batch->rows(); ++i, ++message) {
        if (!is_chosen(source[i]) || !is_chosen(dest[i])) continue;
        if (!in_window(sent[i]) || !in_window(received[i])) continue;
        add({sent[i], message, bytes[i], send_track[i], source[i], dest[i], tag[i], comm[i], 1});
        add({received[i], message, bytes[i], recv_track[i], dest[i], source[i], tag[i], comm[i]});
      }
      request_.progress(0);
    }
    endpoints_.finish();
  }

  void play_batch(const Table& batch) {
    const auto start = batch.int64("start_ns"), duration = batch.int64("duration_ns"),
               bytes = batch.int64("bytes"), correlation = batch.int64("correlation");
    const auto track = batch.int32("track"), rank = batch.int32("rank"), name = batch.int32("name"),
               phase = batch.int32("phase"), peer = batch.int32("peer"), tag = batch.int32("tag"),
               comm = batch.int32("comm"), sequence = batch.int32("sequence"),
               calls = batch.int32("calls"), flags = batch.int32("flag_bits"),
               config = batch.int32("kernel_config");
    const auto payload = batch.float64("payload");
    const std::int64_t from = bounded(request_.selection.from_ns);
    const std::int64_t to = bounded(request_.selection.to_ns);
    for (std::size_t i = 0; i < batch.rows(); ++i) {
      if (!tracks_[track[i]].played) continue;
      const std::int64_t end = end_of(start[i], duration[i]);
      now_ = std::max({now_, from, bounded(start[i])});
      play_messages_before(now_);
      enter(track[i],
            {now_, std::max(now_, std::min(end, to)), bytes[i], correlation[i], rank[i], name[i],
             phase[i], peer[i], tag[i], comm[i], sequence[i], calls[i], config[i], payload[i],
             (flags[i] & schema::kFlagUnfinished) != 0, start[i] < from || end > to});
    }
  }

  void finish() {
    play_messages_before(kLatestNs + 1);
    for (std::int32_t track = -1; track < tracks_.size(); ++track) {
      for (Lane& lane : tracks_[track].lanes) leave_before(lane, kLatestNs + 1);
    }
  }

 private:
  struct Lane {
    Player::Lane handle;
    std::vector<Event> open;
  };
  struct Track {
    bool played = false;
    std::vector<Lane> lanes;
    std::size_t latest_lane = 0;  // where the call that sends or receives is
  };

  void add(Endpoint endpoint) {
    if (endpoint.track < 0) endpoint.track = catalog_.ranks[endpoint.rank].first_thread;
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

  void enter(std::int32_t track, const Event& event) {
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
  void play_messages_before(std::int64_t time_ns) {
    for (const Endpoint* next = endpoints_.front(); next != nullptr; next = endpoints_.front()) {
      if (next->time_ns + next->is_send > time_ns) return;
      Lane& lane = lane_of(next->track, tracks_[next->track].latest_lane);
      leave_before(lane, next->time_ns);
      player_.message(lane.handle, *next);
      endpoints_.pop();
    }
  }

  const Catalog& catalog_;
  const Request& request_;
  Player& player_;
  Rows<Track> tracks_;
  EndpointSorter endpoints_;
  std::int64_t now_ = 0;
};

}  // namespace

std::vector<std::int32_t> chosen_tracks(const Catalog& catalog, const Selection& selection) {
  const Rows<char> chosen = chosen_ranks(catalog, selection);
  std::vector<std::int32_t> tracks;
  for (std::int32_t track = -1; track < catalog.tracks.size(); ++track) {
    if (chosen[catalog.tracks[track].rank] != 0) tracks.push_back(track);
  }
  const auto key = [&](std::int32_t row) {
    const Catalog::Track& track = catalog.tracks[row];
    // As unsigned, the launcher's rank of -1 comes last.
    return std::tuple(static_cast<std::uint32_t>(track.rank), track.is_stream, track.process, row);
  };
  std::sort(tracks.begin(), tracks.end(), [&](auto a, auto b) { return key(a) < key(b); });
  return tracks;
}

void replay(const Reader& reader, const Catalog& catalog, const Request& request,
            std::span<const std::int32_t> tracks, Player& player) {
  Replay replay(catalog, request, tracks, player);
  replay.sort_messages(reader);
  Cursor cursor = reader.scan("timeline", request.selection);
  while (const Table* batch = cursor.next()) {
    replay.play_batch(*batch);
    request.progress(share_read(cursor));
  }
  replay.finish();
}

}  // namespace rankscope::exporting
