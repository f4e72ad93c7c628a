// The sweep, and what follows from program order, threads and processes.
#include "runtime/analysis/replay/replay.hpp"

#include <numeric>

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxEventsAhead = std::size_t{1} << 17;
constexpr int kMaxDepth = 64;
constexpr std::int64_t kLast = std::numeric_limits<std::int64_t>::max();

Interval life_of(const Profile& profile, std::int32_t process) {
  const ProcessRow& row = profile.processes[process];
  const Interval whole = profile.ranks[row.rank].life;
  return {std::max(row.start_ns, 0L), row.end_ns > 0 ? row.end_ns : whole.end_ns};
}

}  // namespace

Replay::Replay(const Setting& setting, PathBuilder paths, std::span<const Scenario> scenarios,
               std::span<StepWatch* const> watches)
    : setting_(setting),
      profile_(setting.profile),
      scenarios_(scenarios),
      watches_(watches),
      pieces_(scenarios, std::move(paths)),
      waits_(profile_, setting.phases, setting.roles),
      meetings_(profile_),
      gpu_waits_(profile_, waits_, meetings_),
      tracks_(profile_.tracks.size()),
      processes_(profile_.processes.size()),
      ranks_(profile_.ranks.size()),
      by_end_(profile_.processes.size()) {
  for (std::int32_t row = 0; profile_.tracks.has(row); ++row) {
    const model::Track& track = profile_.tracks[row];
    tracks_[row].rank = track.rank;
    tracks_[row].process = track.process;
    if (track.rank < 0) continue;
    Process& process = processes_[track.process];
    (track.is_stream ? process.streams : process.threads).push_back(row);
    has_streams_ = has_streams_ || track.is_stream;
    if (!track.is_stream && (process.main < 0 || track.id == profile_.processes[track.process].pid))
      process.main = row;
  }
  for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
    const Interval life = profile_.ranks[rank].life;
    ranks_[rank].has_gaps = profile_.recorded_ns(rank, life) < life.end_ns - life.start_ns;
    ranks_[rank].asleep_ns = setting.roles[rank].asleep_ns;
  }
  for (const Name& name : profile_.names) cuda_calls_.push_back(classify(name));
  std::iota(by_end_.begin(), by_end_.end(), 0);
  std::ranges::stable_sort(by_end_, std::greater(),
                           [&](int process) { return life_of(profile_, process).end_ns; });
  lead_ns_ = profile_.clock_error_ns + (has_streams_ ? 2 * GpuWaits::kLaunchSkewNs : 0);
}

void Replay::sweep(const Progress& progress) {
  using Row = EventRow;
  const Listener& listener = *listener_;
  Selection selection = profile_.select(columns(&Row::start_ns, &Row::duration_ns, &Row::track,
                                                &Row::name, &Row::phase, &Row::peer, &Row::comm,
                                                &Row::sequence, &Row::calls, &Row::flag_bits));
  const auto also = [&](const std::vector<std::string>& more) {
    selection.columns.insert(selection.columns.end(), more.begin(), more.end());
  };
  if (listener.event) also(columns(&Row::bytes, &Row::site));
  if (listener.event && std::ranges::any_of(profile_.names, [](const Name& name) {
        return name.training.has_value();
      }))
    also(columns(&Row::payload));
  if (has_streams_) also(columns(&Row::correlation, &Row::tag, &Row::kernel_config));

  Selection of_messages =
      profile_.select(columns(&MessageRow::send_ns, &MessageRow::post_ns, &MessageRow::recv_ns,
                              &MessageRow::send_track, &MessageRow::recv_track));
  if (listener.message) of_messages.columns.push_back(columns(&MessageRow::bytes).front());
  std::mutex reading;
  Feed<Row> events(profile_.reader, selection, reading);
  Feed<MessageRow> messages(profile_.reader, of_messages, reading);
  messages_ = &messages;
  messages.start();
  for (events.start(progress); const Row* row = events.front(); events.pop()) {
    const std::int32_t rank = profile_.tracks[row->track].rank;
    if (row->name < 0 || rank < 0) continue;
    if (taken_ - played_ == ahead_.size()) {
      // Each event then has a copy at its new place.
      ahead_.resize(2 * ahead_.size());
      std::copy_n(ahead_.begin(), ahead_.size() / 2, ahead_.begin() + std::ssize(ahead_) / 2);
    }
    Event& event = event_ahead(taken_);
    static_cast<EventRow&>(event) = *row;
    event.end_ns = row->start_ns + std::max<std::int64_t>(row->duration_ns, 0);
    event.rank = rank;
    if (listener.event) listener.event(event);
    take(event);
  }
  gpu_waits_.finish();
  while (played_ < taken_) play(event_ahead(played_++));
  deliver_before(kLast);
}

void Replay::run(const Progress& progress, const Listener& listener) {
  listener_ = &listener;
  sweep(progress);
  now_ns_ = kLast;
  end_processes_before(kLast);
  end_process(kNone);
  if (end_.time_ns == kNever) end_ = bystanders_end_;
}

void Replay::take(const Event& event) {
  const Activity kind = profile_.names[event.name].activity;
  // These are the program's own code, whether or not one happened to be long enough for an event.
  if (const std::string& category = profile_.names[event.name].category;
      kind == Activity::kOther && (category == Category("io") || category == Category("openmp"))) {
    return;
  }
  if (!profile_.tracks[event.track].is_stream) {
    if (kind == Activity::kMpi) meetings_.add_mpi_call(event);
    if (has_streams_) gpu_waits_.add_host_event(event);
  } else if (kind == Activity::kKernel || kind == Activity::kNccl) {
    gpu_waits_.add_kernel(event);
  } else if (kind == Activity::kCopy) {
    gpu_waits_.advance(event.start_ns);
  } else {
    return;
  }
  ++taken_;
  while (event_ahead(played_).start_ns < event.start_ns - lead_ns_ ||
         taken_ - played_ >= kMaxEventsAhead)
    play(event_ahead(played_++));
}

void Replay::play(const Event& event) {
  deliver_before(event.start_ns);
  now_ns_ = event.start_ns;
  Track& track = tracks_[event.track];
  if (profile_.tracks[event.track].is_stream) {
    begin_gpu_work(track, event);
  } else {
    play_on_thread(track, event);
  }
}

void Replay::play_on_thread(Track& thread, const Event& event) {
  const Name& name = profile_.names[event.name];
  // What a call does inside, such as MPI with CUDA, is still that call.
  const bool is_inside =
      thread.call.is_open && event.start_ns < thread.call.end_ns && name.activity != Activity::kMpi;
  if (!is_inside) {
    if (thread.call.is_open) {
      thread.call.end_ns = std::min(thread.call.end_ns, event.start_ns);
      finish_call(thread);
    }
    hand_over(thread, event);
    const bool is_init = name.mpi.role == "init";
    advance(thread, event.start_ns,
            is_init ? pieces_.find({thread.rank, kNone, kNone, Piece::Use::kStartup})
                    : thread.idle_piece);
  }
  thread.last_start_ns = event.start_ns;
  if (name.activity == Activity::kMpi) return begin_mpi_call(thread, event);

  const std::int32_t phase = setting_.phases.fold(event.phase);
  if (name.activity == Activity::kRange) {
    const std::int32_t opened = setting_.phases.fold(profile_.phase_opened_by(event));
    if (opened < 0) return;
    note_progress(thread, event.start_ns);
    // The range before this one was work, unless a poll came inside it.
    if (thread.range_end_ns <= event.start_ns && thread.streak.calls > 0 &&
        thread.streak.last_start_ns < thread.range_start_ns)
      thread.streak = {};
    thread.range_start_ns = event.start_ns;
    thread.range_end_ns = event.end_ns;
    for (StepWatch* watch : watches_) watch->range_began(thread.rank, opened);
    const std::int32_t piece = pieces_.find({thread.rank, opened});
    ++pieces_[piece].entries;
    return open(thread, event, piece);
  }
  if (name.activity == Activity::kOther && name.category == Category("overhead")) return;
  if (cuda_calls_[event.name] != CudaCall::kOther) note_launch(thread, event);
  if (is_inside) return;
  if (name.activity == Activity::kCuda) return begin_cuda_call(thread, event);
  const std::int32_t piece = pieces_.find({thread.rank, phase, event.name});
  ++pieces_[piece].entries;
  for (StepWatch* watch : watches_) watch->call_began(thread.rank, event.name);
  open(thread, event, piece);
}

// A process that starts after others have ended is taken to have waited for them, as in a script.
void Replay::start(Track& track, std::int64_t time_ns) {
  track.has_started = true;
  track.idle_piece = pieces_.find({track.rank});
  const std::int64_t start_ns = std::min(life_of(profile_, track.process).start_ns, time_ns);
  if (depth_ == 0) end_processes_before(start_ns);
  if (end_.time_ns == kNever || end_.time_ns > start_ns) {
    track.now = Moment::at(start_ns);
  } else {
    track.now = end_;
    bridge(track.now, track.rank, start_ns);
  }
}

// The recorder does not see one thread wait for another. A helper is taken to be woken by the main
// thread, if that was busy meanwhile. The main thread is taken to wait for a helper that it has
// just made to communicate, or woken to launch, if that takes most of its pause.
void Replay::hand_over(Track& thread, const Event& event) {
  Process& process = processes_[thread.process];
  if (!is_main(thread)) {
    Track& main = tracks_[process.main];
    const bool is_busy = !thread.open.empty() && thread.open.front().end_ns > event.start_ns;
    const bool wakes =
        !thread.has_started || (!is_busy && main.last_start_ns >= thread.last_end_ns);
    if (!std::exchange(thread.has_started, true)) {
      thread.idle_piece = pieces_.find({thread.rank});
      thread.born_ns = event.start_ns;
    }
    const Name& name = profile_.names[event.name];
    if (name.activity == Activity::kMpi && name.mpi.role != "poll" &&
        thread.born_ns >= main.last_start_ns) {
      process.helper = event.track;
    }
    if (!wakes) return;
    thread.now = moment_of(main, event.start_ns);
    thread.woke_ns = event.start_ns;
    return;
  }
  if (!thread.has_started) start(thread, event.start_ns);
  if (process.helper < 0) return;
  Track& helper = tracks_[std::exchange(process.helper, kNone)];
  const std::int64_t pause_ns = std::max(thread.last_start_ns, thread.now.time_ns);
  if (helper.woke_ns < thread.last_start_ns || helper.last_end_ns > event.start_ns ||
      helper.last_end_ns <= pause_ns ||
      2 * (helper.last_end_ns - helper.woke_ns) <= event.start_ns - pause_ns) {
    return;
  }
  thread.now = moment_of(helper, helper.last_end_ns);
}

void Replay::open(Track& thread, const Event& event, std::int32_t piece) {
  auto place = thread.open.end();
  while (place != thread.open.begin() && (place - 1)->end_ns < event.end_ns) --place;
  thread.open.insert(place, {event.end_ns, piece});
  if (!event.unfinished()) thread.last_end_ns = std::max(thread.last_end_ns, event.end_ns);
}

void Replay::begin_call(Track& track, const Event& event, Piece::Use use) {
  Call& call = track.call;
  call.start_ns = event.start_ns;
  // A call that never returned ends nothing, so the replay of its thread stops at its start.
  call.end_ns = event.unfinished() ? event.start_ns : event.end_ns;
  call.name = event.name;
  call.phase = setting_.phases.fold(event.phase);
  call.piece = pieces_.find({track.rank, call.phase, event.name, use});
  call.peer = event.peer;
  call.site = event.site;
  call.calls = event.calls;
  call.is_open = true;
  call.tickets.clear();
  ++pieces_[call.piece].entries;
  track.last_end_ns = std::max(track.last_end_ns, call.end_ns);
  processes_[track.process].takes_part |= use != Piece::Use::kHostWork;
}

void Replay::arrive(Track& track) {
  for (const Ticket& ticket : track.call.tickets) {
    Meeting::Member& member = ticket.meeting->members[ticket.member];
    if (!std::exchange(member.has_arrived, true)) member.arrival = track.now;
  }
}

void Replay::finish_if_ended(Track& track, std::int64_t time_ns) {
  if (track.call.is_open && track.call.end_ns <= time_ns && !track.is_finishing &&
      depth_ < kMaxDepth) {
    finish_call(track);
  }
}

void Replay::finish_call(Track& track) {
  track.is_finishing = true;
  ++depth_;
  if (profile_.tracks[row_of(track)].is_stream) {
    Dependences dependences;
    for (const Ticket& ticket : track.call.tickets) depend_on(ticket, track.call, dependences);
    dependences.decide(track.call.start_ns, track.call.end_ns);
    resume(track, dependences, track.now);
  } else if (profile_.names[track.call.name].activity == Activity::kMpi) {
    finish_mpi_call(track);
  } else {
    finish_cuda_call(track);
  }
  track.call.tickets.clear();
  track.call.is_open = track.is_finishing = false;
  --depth_;
}

// Ends the track's call. `from` is when the track itself was ready.
void Replay::resume(Track& track, const Dependences& dependences, const Moment& from) {
  if (&from != &track.now) track.now = from;
  if (dependences.needed.moment.time_ns != kNever) track.now.join(dependences.needed.moment);
  if (const Meeting* meeting = dependences.whole_meeting) {
    for (std::size_t lane = 1; lane <= scenarios_.size(); ++lane) {
      if (scenarios_[lane - 1].shares_work)
        track.now.lanes_ns[lane] = meeting->sum_ns[lane] / std::ssize(meeting->members);
    }
  }
  spend(track, track.call.piece, track.call.end_ns);
}

void Replay::Dependences::need(const Moment& moment, const Waits::Release& release,
                               Meeting::Member* member) {
  Waits::Release& latest = needed.release;
  const std::int64_t met_ns = release.rank == latest.rank
                                  ? std::min(release.last_met_ns, latest.last_met_ns)
                                  : release.last_met_ns;
  if (moment.time_ns > needed.moment.time_ns) {
    latest = release;
    needed_member = member;
  }
  if (release.rank == latest.rank) latest.last_met_ns = met_ns;
  needed.moment.join(moment);
}

void Replay::Dependences::suspect(const Moment& moment, const Waits::Release& release,
                                  Meeting::Member* member) {
  if (moment.time_ns <= likely.moment.time_ns) return;
  likely = {moment, release};
  likely_member = member;
}

void Replay::Dependences::decide(std::int64_t start_ns, std::int64_t end_ns) {
  const std::int64_t ready_ns = std::max(start_ns, needed.moment.time_ns);
  const std::int64_t explained_ns = likely.moment.time_ns - ready_ns;
  if (explained_ns > 0 && 2 * explained_ns > end_ns - ready_ns)
    need(likely.moment, likely.release, likely_member);
}

void Replay::depend_on(const Ticket& ticket, const Call& call, Dependences& dependences) {
  Meeting& meeting = *ticket.meeting;
  std::vector<Meeting::Member>& members = meeting.members;
  const auto arrived_by = [&](std::int64_t time_ns) -> std::size_t {
    if (members.back().start_ns <= time_ns) return members.size();
    return std::ranges::upper_bound(members, time_ns, {}, &Meeting::Member::start_ns) -
           members.begin();
  };
  const std::size_t count = arrived_by(call.end_ns + profile_.clock_error_ns);
  while (meeting.summed < count) {
    Meeting::Member& member = members[meeting.summed];
    if (!member.has_arrived) {
      member.arrival = moment_of(tracks_[member.track], member.start_ns);
      member.has_arrived = true;
      continue;  // That may have summed it.
    }
    member.latest_ns = member.arrival.lanes_ns;
    if (meeting.summed > 0) raise(member.latest_ns, members[meeting.summed - 1].latest_ns);
    for (std::size_t lane = 0; lane < kLanes; ++lane)
      meeting.sum_ns[lane] += member.arrival.lanes_ns[lane];
    ++meeting.summed;
  }
  if (count == 0) return;
  const auto release_by = [&](const Meeting::Member& late) {
    return Waits::Release{WaitKind::kLateArrival, late.rank,           late.name,    late.phase,
                          late.start_ns,          meeting.last_met_ns, meeting.comm, late.site};
  };
  if (ticket.needs == Ticket::Needs::kAll) {
    Meeting::Member& last = members[count - 1];
    dependences.need(last.arrival, release_by(last), &last);
    raise(dependences.needed.moment.lanes_ns, last.latest_ns);
    const bool is_own = members[ticket.member].start_ns == call.start_ns;
    if (is_own && count == meeting.expected && meeting.root < 0)
      dependences.whole_meeting = &meeting;
    return;
  }
  if (ticket.needs == Ticket::Needs::kRoot && static_cast<std::size_t>(meeting.root) < count) {
    Meeting::Member& root = members[meeting.root];
    dependences.need(root.arrival, release_by(root), &root);
  }
  Meeting::Member& last = members[std::max<std::size_t>(arrived_by(call.end_ns), 1) - 1];
  dependences.suspect(last.arrival, release_by(last), &last);
}

void Replay::advance(Track& thread, std::int64_t time_ns, std::int32_t idle_piece) {
  while (thread.now.time_ns < time_ns) {
    while (!thread.open.empty() && thread.open.back().end_ns <= thread.now.time_ns)
      thread.open.pop_back();
    const Open inner = thread.open.empty() ? Open{time_ns, idle_piece} : thread.open.back();
    spend(thread, inner.piece, std::min(inner.end_ns, time_ns));
  }
}

void Replay::spend(Track& track, std::int32_t piece, std::int64_t until_ns) {
  std::int64_t length_ns = until_ns - track.now.time_ns;
  if (ranks_[track.rank].has_gaps && length_ns > 0) {
    length_ns = profile_.recorded_ns(track.rank, {track.now.time_ns, until_ns});
    if (until_ns - length_ns > track.now.time_ns) {
      pieces_.spend(track.now, pieces_.find({track.rank, kNone, kNone, Piece::Use::kUnrecorded}),
                    until_ns - length_ns);
    }
  }
  pieces_.spend(track.now, piece, until_ns);
  for (std::size_t index = 0; index < watches_.size() && pieces_[piece].is_work(); ++index) {
    const bool is_on_stream = pieces_[piece].use == Piece::Use::kGpuWork;
    StepWatch& watch = *watches_[index];
    watch.add(pieces_[piece], is_on_stream ? track.steps[index] : watch.step_of(track.rank),
              length_ns, track.now.lanes_ns);
  }
}

void Replay::bridge(Moment& moment, std::int32_t rank, std::int64_t until_ns) {
  pieces_.spend(moment, pieces_.find({rank, kNone, kNone, Piece::Use::kLatency}), until_ns);
}

// The time may be a little ahead of the sweep, or inside a call. What is not known yet is bridged.
Moment Replay::moment_of(Track& track, std::int64_t time_ns) {
  if (!track.has_started) start(track, time_ns);
  if (track.call.start_ns < time_ns) finish_if_ended(track, time_ns);
  if (!track.call.is_open && !profile_.tracks[row_of(track)].is_stream)
    advance(track, std::min(time_ns, now_ns_), track.idle_piece);
  Moment moment = track.now;
  if (moment.time_ns != time_ns) bridge(moment, track.rank, time_ns);
  return moment;
}

void Replay::note_progress(const Track& thread, std::int64_t time_ns) {
  Standing& standing = ranks_[thread.rank].standing;
  if (!is_main(thread) || time_ns <= standing.progress_ns) return;
  if (standing.progress_ns != kNever)
    Standing::keep_longest(standing.longest_steps_ns, time_ns - standing.progress_ns);
  standing.progress_ns = time_ns;
}

void Replay::end_processes_before(std::int64_t time_ns) {
  while (!by_end_.empty() && life_of(profile_, by_end_.back()).end_ns <= time_ns) {
    const std::int32_t process = by_end_.back();
    by_end_.pop_back();
    end_process(process);
  }
}

void Replay::end_process(std::int32_t row) {
  Process& process = processes_[row];
  // Of a run that was cut short, only what finished says how fast it went.
  const std::string& outcome = profile_.reader.run().outcome;
  const bool is_whole = outcome == Outcome("ok") || outcome.empty();
  // A file that does not know when a process ended gives the run's end.
  const std::int64_t end_ns = life_of(profile_, row).end_ns;
  const std::int64_t exit_ns =
      is_whole && row >= 0 && end_ns < profile_.span.end_ns ? end_ns : kNever;

  Moment last{kNever};
  for (const auto* rows : {&process.threads, &process.streams}) {
    for (const std::int32_t track_row : *rows) {
      Track& track = tracks_[track_row];
      if (!track.has_started) continue;
      const bool matters = track.call.name >= 0 || track_row == process.launcher;
      if (track.call.is_open) finish_call(track);
      if (rows == &process.threads) advance(track, track.last_end_ns, track.idle_piece);
      if (track_row != process.main && matters) last.join(track.now);
      if (track_row == process.main && track.streak.calls > 0 &&
          is_idle(track.streak, track.rank, end_ns)) {
        ranks_[track.rank].standing.polling_since_ns = track.streak.start.time_ns;
        ranks_[track.rank].standing.poll = track.call.name;
      }
    }
  }
  if (process.main >= 0 && tracks_[process.main].has_started) {
    // A process waits for its GPU and its helpers before it exits.
    Track& main = tracks_[process.main];
    if (last.time_ns > main.now.time_ns) main.now.join(last);
    advance(main, exit_ns, main.idle_piece);
    last = main.now;
  }
  if (last.time_ns != kNever) (process.takes_part ? end_ : bystanders_end_).join(last);
}

}  // namespace rankscope::analysis
