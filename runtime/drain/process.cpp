#include "runtime/drain/process.hpp"

#include <algorithm>
#include <limits>

#include "runtime/os/text.hpp"

namespace rankscope::drain {
Process::Process(Recording& recording, const TickClock& clock, Window& window, ProcessRow row)
    : recording_(recording),
      clock_(clock),
      window_(window),
      index_(static_cast<int>(recording.catalog().processes.size())) {
  recording.catalog().processes.push_back(std::move(row));
}

Track& Process::add_track(const spool::Track& row) {
  auto& rows = recording_.catalog().tracks;
  tracks_.push_back(std::make_unique<Track>(static_cast<int>(rows.size()), row.id));
  rows.push_back(row);
  if (keeps_history_) tracks_.back()->keep_history();
  return *tracks_.back();
}

Track& Process::thread(std::int64_t thread_id) {
  Track*& track = threads_[thread_id];
  if (track == nullptr) {
    const std::string label =
        thread_id == row().pid ? "main" : "thread " + std::to_string(thread_id);
    track = &add_track({.process = index_, .id = thread_id, .label = label});
  }
  return *track;
}

Track& Process::stream(int gpu, std::int64_t stream_id) {
  Track*& track = streams_[{gpu, stream_id}];
  if (track == nullptr) {
    track = &add_track({.process = index_,
                        .is_stream = true,
                        .id = stream_id,
                        .gpu = gpu,
                        .label = "stream " + std::to_string(stream_id)});
  }
  return *track;
}

void Process::set_label(const Track& track, std::string_view label) {
  recording_.catalog().tracks[track.index()].label = os::valid_utf8(label);
}

void Process::keep_phase_history() {
  keeps_history_ = true;
  for (const auto& track : tracks_) track->keep_history();
}

void Process::forget_history_before(std::int64_t time_ns) {
  if (!keeps_history_) return;
  for (const auto& track : tracks_) track->forget_history_before(time_ns);
}

SummaryRow& Process::add_total(int name) {
  if (total_of_name_.size() <= static_cast<std::size_t>(name)) total_of_name_.resize(name + 1, -1);
  total_of_name_[name] = static_cast<int>(totals_.size());
  return totals_.emplace_back(SummaryRow{.rank = index_,
                                         .name = name,
                                         .min_ns = std::numeric_limits<std::int64_t>::max(),
                                         .bytes = 0});
}

void Process::emit(const spool::Event& event, Nesting nesting) { emit_inline(event, nesting); }

void Process::choose_traffic(int dest) {
  last_traffic_ =
      &traffic_.try_emplace(dest, TrafficRow{.source = index_, .dest = dest, .bytes = 0})
           .first->second;
}

void Process::emit(const spool::Sample& sample) {
  if (window_.keeps(sample.time_ns, sample.time_ns)) recording_.sink().append(sample);
}

void Process::add_pending(PendingRow pending) {
  pending.rank = index_;
  recording_.catalog().pending.push_back(pending);
}

void Process::join_comm(int comm, int comm_rank) {
  if (comm == kNone) return;
  auto& members = recording_.catalog().comms[comm].members;
  if (std::ranges::find(members, comm_rank, &spool::CommMember::comm_rank) == members.end()) {
    members.push_back({comm_rank, index_});
  }
}

void Process::lose(std::int64_t events, NoteCode code, std::string_view why) {
  constexpr std::int64_t kMaxAtOnce = 1LL << 40;
  if (events <= 0) return;
  auto loss = losses_.find(code);
  if (loss == losses_.end()) loss = losses_.emplace(code, Loss{std::string(why)}).first;
  add(loss->second.events, std::min(events, kMaxAtOnce));
}

void Process::set_world(World world) {
  constexpr int kMaxRanks = 1 << 24;
  if (world.rank < 0 || world.rank >= world.size || world.size > kMaxRanks) return;
  world_ = world;
  if (on_world_) on_world_();
}

void Process::set_aborted(int exit_code, std::int64_t time_ns) {
  aborted_ns_ = time_ns;
  row().exit_code = exit_code & 0xFF;
}

bool Process::has_called(std::string_view name) const {
  return std::ranges::any_of(totals_, [&](const SummaryRow& sums) {
    return recording_.catalog().names[sums.name].text == name;
  });
}

void Process::publish() const {
  spool::Catalog& catalog = recording_.catalog();
  for (SummaryRow sums : totals_) {
    if (sums.calls == 0) continue;  // a range that is still open
    sums.self_ns = std::max<std::int64_t>(sums.self_ns, 0);
    catalog.totals.push_back(sums);
  }
  for (const auto& [dest, traffic] : traffic_) catalog.traffic.push_back(traffic);
}

}  // namespace rankscope::drain
