#include "runtime/drain/process.hpp"

#include <algorithm>
#include <limits>

#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/wire/io_page.hpp"

namespace rankscope::drain {
namespace {

constexpr const char* kOtherThreads = "(other threads)";

}  // namespace
Process::Process(Recording& recording, const TickClock& clock, Window& window, ProcessRow row)
    : recording_(recording),
      clock_(clock),
      window_(window),
      lane_(recording.sink().lane(0)),
      index_(static_cast<int>(recording.catalog().processes.size())) {
  recording.catalog().processes.push_back(std::move(row));
}

Process::BesideOthers::BesideOthers(Process& process, std::mutex& node_mutex, spool::Lane* lane)
    : process_(process), own_lane_(std::exchange(process.lane_, lane)) {
  process.node_lock_ = std::unique_lock(node_mutex, std::defer_lock);
}

Process::BesideOthers::~BesideOthers() {
  process_.node_lock_ = {};
  process_.lane_ = own_lane_;
}

Track& Process::add_track(const spool::Track& row) {
  auto& rows = recording().catalog().tracks;
  tracks_.push_back(std::make_unique<Track>(static_cast<int>(rows.size()), row.id));
  rows.push_back(row);
  if (history_ns_ > 0) tracks_.back()->keep_history();
  return *tracks_.back();
}

bool Process::may_add_track() {
  if (is_shared_) return false;
  if (recording().catalog().tracks.size() < kMaxTracks) return true;
  recording().note_cap("threads and streams", kMaxTracks);
  return false;
}

Track& Process::thread(std::int64_t thread_id) {
  if (const auto known = threads_.find(thread_id); known != threads_.end()) return *known->second;
  if (may_add_track()) {
    const std::string label =
        thread_id == row().pid ? "main" : "thread " + std::to_string(thread_id);
    return *(threads_[thread_id] =
                 &add_track({.process = index_, .id = thread_id, .label = label}));
  }
  if (other_threads_ == nullptr)
    other_threads_ = &add_track({.process = index_, .label = kOtherThreads});
  return *other_threads_;
}

Track& Process::start_thread(std::int64_t thread_id) {
  if (threads_.contains(thread_id) || may_add_track()) return thread(thread_id);
  if (idle_tracks_.empty()) {
    idle_tracks_.push_back(
        &add_track({.process = index_, .id = thread_id, .label = kOtherThreads}));
    tracks_used_in_turn_.insert(idle_tracks_.back());
  }
  Track& track = *(threads_[thread_id] = idle_tracks_.back());
  idle_tracks_.pop_back();
  return track;
}

void Process::end_thread(std::int64_t thread_id) {
  const auto known = threads_.find(thread_id);
  if (known == threads_.end() || !tracks_used_in_turn_.contains(known->second)) return;
  idle_tracks_.push_back(known->second);
  threads_.erase(known);
}

Track& Process::stream(int gpu, std::int64_t stream_id) {
  if (const auto known = streams_.find({gpu, stream_id}); known != streams_.end())
    return *known->second;
  if (gpu != kNone) recording().use_gpu(gpu);
  // A GPU's streams past the cap share the track of stream -1.
  const std::int64_t id = may_add_track() ? stream_id : kNone;
  Track*& track = streams_[{gpu, id}];
  if (track != nullptr) return *track;
  const std::string label = id == kNone ? "(other streams)" : "stream " + std::to_string(id);
  return *(track = &add_track(
               {.process = index_, .is_stream = true, .id = id, .gpu = gpu, .label = label}));
}

void Process::retire() {
  forget_sites();
  known_phase_ = kNone;
  if (!is_shared_) return static_cast<void>(total_of_name_ = std::vector<int>());
  final_usage_.reset();
  has_gap_ = false;
}

void Process::set_command(std::string command) {
  constexpr std::size_t kShortBytes = 128;
  std::size_t& bytes = recording().sizes().command_bytes;
  if (is_shared_) command = "(other processes)";
  if (bytes > kMaxCommandBytes) command = os::shortened(command, kShortBytes);
  bytes += command.size() - row().command.size();
  row().command = std::move(command);
}

void Process::set_label(const Track& track, std::string_view label) {
  if (&track == other_threads_ || tracks_used_in_turn_.contains(&track)) return;
  recording().catalog().tracks[track.index()].label = os::valid_utf8(label);
}

void Process::keep_phase_history(std::int64_t length_ns) {
  history_ns_ = std::max(history_ns_, length_ns);
  for (const auto& track : tracks_) track->keep_history();
}

void Process::forget_history(std::int64_t now_ns, bool has_ended) {
  if (history_ns_ == 0) return;
  const std::int64_t time_ns = has_ended ? now_ns : now_ns - history_ns_;
  for (const auto& track : tracks_) track->forget_history_before(time_ns);
}

SummaryRow& Process::add_total(int name) {
  const int kept_name = recording().name_of_total(name);
  const std::size_t highest = std::max(name, kept_name);
  if (total_of_name_.size() <= highest) total_of_name_.resize(highest + 1, -1);
  if (total_of_name_[kept_name] < 0) {
    total_of_name_[kept_name] = static_cast<int>(totals_.size());
    ++recording().sizes().totals;
    totals_.push_back(
        std::make_unique<SummaryRow>(SummaryRow{.rank = index_,
                                                .name = kept_name,
                                                .min_ns = std::numeric_limits<std::int64_t>::max(),
                                                .bytes = 0}));
  }
  return *totals_[total_of_name_[name] = total_of_name_[kept_name]];
}

void Process::fold_totals() {
  recording().sizes().totals -= totals_.size();
  total_of_name_.clear();
  known_phase_ = kNone;
  ++series_epoch_;
  for (const auto& row : std::exchange(totals_, {})) {
    const SummaryRow& old = *row;
    SummaryRow& sums = total_of(old.name);
    sums.calls += old.calls;
    add(sums.total_ns, old.total_ns);
    add(sums.self_ns, old.self_ns);
    add(sums.bytes, old.bytes);
    sums.min_ns = std::min(sums.min_ns, old.min_ns);
    sums.max_ns = std::max(sums.max_ns, old.max_ns);
  }
}

inline Tally Process::tally_of(const spool::Event& event, Nesting nesting) {
  Tally tally{&total_of(event.name)};
  if (event.phase != kNone && nesting == Nesting::kInsidePhase) {
    if (event.phase != known_phase_)
      known_phase_total_ = &total_of(recording().catalog().phases[event.phase].name);
    known_phase_ = event.phase;
    tally.phase_total = known_phase_total_;
  }
  if (event.role == spool::MessageRole::kSend && event.peer >= 0) {
    if (last_traffic_ == nullptr || last_traffic_->dest != event.peer) choose_traffic(event.peer);
    tally.traffic = last_traffic_;
  }
  return tally;
}

void Process::emit(const spool::Event& event, Nesting nesting) {
  count(tally_of(event, nesting), event, event.duration_ns, event.bytes, event.calls);
  emit_uncounted(event);
}

void Process::begin_series(Series& series, bool repeats) {
  // A process's series take a lane's slots in turn, and each process begins at another.
  constexpr std::uint64_t kSlotsApart = 37;
  series.id =
      (static_cast<std::uint64_t>(index_ + 1) << 40) + index_ * kSlotsApart + series_made_++;
  // The others all take the first slot.
  if (!repeats) series.id = series.id * spool::Lane::kSlots | 1ULL << 63;
  series.tally = tally_of(series.common, Nesting::kInsidePhase);
}

void Process::choose_traffic(int dest) {
  if (!traffic_.contains(dest) && ++recording().sizes().traffic_pairs > kMaxTrafficPairs) {
    recording().note_cap("pairs of a sender and a receiver", kMaxTrafficPairs);
    dest = kAny;
  }
  last_traffic_ =
      &traffic_.try_emplace(dest, TrafficRow{.source = index_, .dest = dest, .bytes = 0})
           .first->second;
}

void Process::emit(const spool::Sample& sample) {
  if (window_.keeps(sample.time_ns, sample.time_ns)) recording().sink().append(sample);
}

void Process::emit_uncounted(const spool::Event& event) {
  if (!window_.keeps(event.start_ns, event.start_ns + event.duration_ns)) return;
  lane_ != nullptr ? lane_->add(event) : recording().sink().append(event);
}

void Process::add(const IoRow& calls) {
  std::pair key(calls.file, calls.name);
  if (!io_.contains(key) && ++recording().sizes().io_totals > kMaxIoTotals) {
    recording().note_cap("totals of a file in a process", kMaxIoTotals);
    key.first = recording().name(spool::make_name("file", std::string(wire::io::kOtherFiles)));
  }
  IoRow& sum = io_.try_emplace(key, IoRow{index_, key.first, key.second, 0, 0, 0, 0}).first->second;
  add(sum.calls, calls.calls);
  add(sum.total_ns, calls.total_ns);
  add(sum.bytes, calls.bytes);
  sum.max_ns = std::max(sum.max_ns, calls.max_ns);
}

void Process::add(const RegionRow& times) {
  std::pair key(times.site, times.thread);
  if (!regions_.contains(key) && ++recording().sizes().region_totals > kMaxRegionTotals) {
    recording().note_cap("totals of a thread in an OpenMP region", kMaxRegionTotals);
    key.first = kNone;
  }
  RegionRow& sum =
      regions_.try_emplace(key, RegionRow{index_, key.first, key.second}).first->second;
  for (const auto figure : {&RegionRow::calls, &RegionRow::total_ns, &RegionRow::work_ns,
                            &RegionRow::busiest_ns, &RegionRow::mpi_ns}) {
    add(sum.*figure, times.*figure);
  }
}

int Process::find_site(std::uint64_t return_address) {
  constexpr std::size_t kCachedSites = 1024;
  if (!recording_.locator()) return kNone;
  sites_.resize(kCachedSites);
  const int row = recording().locator()(*this, return_address);
  sites_[return_address % kCachedSites] = {return_address, row};
  return row;
}

void Process::forget_sites() {
  sites_ = std::vector<Site>(1);
  ++series_epoch_;
}

void Process::add_pending(PendingRow pending) {
  if (recording().catalog().pending.size() >= kMaxPendingCalls) {
    return recording().note(
        "mpi-pending-cap",
        "a node lists only its first " + os::format_count(kMaxPendingCalls) + " pending calls");
  }
  pending.rank = index_;
  recording().catalog().pending.push_back(pending);
}

void Process::join_comm(int comm, int comm_rank) {
  if (comm == kNone) return;
  auto& members = recording().catalog().comms[comm].members;
  if (std::ranges::find(members, comm_rank, &spool::CommMember::comm_rank) == members.end()) {
    members.push_back({comm_rank, index_});
    ++recording().sizes().comm_members;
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
  static_cast<void>(recording());  // Other ranks read it.
  world_ = world;
  if (on_world_) on_world_();
}

void Process::set_aborted(int exit_code, std::int64_t time_ns) {
  aborted_ns_ = time_ns;
  row().exit_code = exit_code & 0xFF;
}

bool Process::has_called(std::string_view name) const {
  return std::ranges::any_of(totals_, [&](const auto& sums) {
    return recording().catalog().names[sums->name].text == name;
  });
}

bool Process::has_category(Category category) const {
  return std::ranges::any_of(totals_, [&](const auto& sums) {
    return recording().catalog().names[sums->name].category == category;
  });
}

void Process::publish() const {
  spool::Catalog& catalog = recording().catalog();
  for (const auto& row : totals_) {
    SummaryRow sums = *row;
    if (sums.calls == 0) continue;  // a range that is still open
    sums.self_ns = std::max<std::int64_t>(sums.self_ns, 0);
    catalog.totals.push_back(sums);
  }
  for (const auto& [dest, traffic] : traffic_) catalog.traffic.push_back(traffic);
  for (const auto& [key, calls] : io_) catalog.io.push_back(calls);
  for (const auto& [key, times] : regions_) catalog.regions.push_back(times);
}

}  // namespace rankscope::drain
