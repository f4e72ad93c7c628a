#include "runtime/analysis/waits.hpp"

#include <bit>
#include <utility>

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxRanksWithPairs = 1024;
constexpr std::size_t kMaxChannels = std::size_t{1} << 20;
constexpr std::size_t kMaxOpenRounds = 4096;
constexpr std::size_t kMaxCauses = std::size_t{1} << 20;  // past it, phases are not told apart
constexpr std::int64_t kMinDelayNs = 5'000;  // shorter ones would crowd out those that matter
constexpr std::size_t kMaxReceivesToCome = 32;
constexpr std::int64_t kRoundingNs = 2, kSpinningGapNs = 2'000;
constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

}  // namespace

const char* to_string(WaitKind kind) {
  constexpr const char* kNames[] = {"late-arrival", "late-sender", "late-receiver"};
  return kNames[static_cast<int>(kind)];
}

std::size_t Waits::CauseHash::operator()(const CauseKey& key) const noexcept {
  return key.rank_and_kind * kGoldenRatio + key.name_and_phase;
}

Waits::Waits(const Profile& profile)
    : profile_(profile),
      calls_(profile.tracks.size()),
      ranks_(profile.ranks.size()),
      comm_met_ns_(profile.comms.size(), kNever),
      channels_(std::min(std::bit_ceil(ranks_.size() * ranks_.size()), kMaxChannels)),
      waited_in_(profile.names.size()),
      pair_ns_(ranks_.size() <= kMaxRanksWithPairs ? ranks_.size() * ranks_.size() : 0) {}

void Waits::add_mpi_call(const Event& event) {
  Call& call = calls_[event.track];
  const MpiCall& mpi = profile_.names[event.name].mpi;
  const MpiRole role = mpi.role;
  const std::int64_t inside_ns = event.end_ns - event.start_ns;
  if (role == "poll" && call.mpi.role == "poll" && call.release.rank < 0) {
    call.polling = true;
    call.inside_ns += inside_ns;
    call.calls += event.calls;
    return;
  }
  if (call.release.rank >= 0) settle(call, event.rank);
  call.start_ns = event.start_ns;
  call.end_ns = event.unfinished() ? kNever : event.end_ns;
  call.inside_ns = inside_ns;
  call.calls = event.calls;
  call.name = event.name;
  call.phase = event.phase;
  call.mpi = mpi;
  call.polling = role == "poll" && event.calls > 1;
  call.collective = event.comm >= 0 && event.sequence >= 0;
  if (role == "wait" && !call.receives_to_come.empty()) offer_receives(call);
  if (call.collective && !event.unfinished() && role != "init" && role != "finalize") {
    add_arrival(event);
  }
}

void Waits::add_arrival(const Event& event) {
  const std::size_t expected = profile_.comms[event.comm].traced_members;
  if (expected == 1) return;
  ++arrivals_[pair_key(event.rank, event.name)];
  const auto entry = rounds_.try_emplace(pair_key(event.comm, event.sequence)).first;
  Round& round = entry->second;
  round.arrivals.push_back(
      {event.start_ns, event.end_ns, event.rank, event.track, event.name, event.phase, event.name});
  round.latest_end_ns = std::max(round.latest_end_ns, event.end_ns);
  if (round.arrivals.size() != expected) return;
  close(event.comm, round.arrivals);
  rounds_.erase(entry);
}

void Waits::close_rounds_before(std::int64_t now_ns) {
  // A non-blocking collective holds its rank up later, in a wait, so it stays until many pile up.
  const bool crowded = rounds_.size() > kMaxOpenRounds;
  std::erase_if(rounds_, [&](const auto& entry) {
    const Round& round = entry.second;
    const bool request = profile_.names[round.arrivals.front().name].mpi.leaves_request;
    if (round.latest_end_ns + profile_.clock_error_ns >= now_ns || (request && !crowded)) {
      return false;
    }
    close(first_of(entry.first), round.arrivals);
    return true;
  });
}

void Waits::add_round(std::int32_t comm, std::span<const Arrival> arrivals) {
  for (const Arrival& arrival : arrivals) count_arrival(arrival, false);
  close(comm, arrivals);
}

void Waits::count_arrival(const Arrival& arrival, bool is_last) {
  ++arrivals_[pair_key(arrival.rank, arrival.name)];
  ++ranks_[arrival.rank].gpu_rounds;
  if (is_last)
    ++causes_[cause_of({WaitKind::kLateArrival, arrival.rank, arrival.name, arrival.phase})].count;
}

std::int64_t Waits::count_transfer(std::int32_t source, std::int32_t dest, std::int64_t time_ns) {
  ++ranks_[source].sent;
  ++ranks_[dest].received;
  return std::max(exchange_last_send(source, dest, time_ns), all_met_ns_);
}

void Waits::add_wait(const Arrival& early, const Arrival& late, WaitKind kind,
                     std::int64_t last_met_ns) {
  const std::int64_t wait_ns = std::min(late.start_ns, early.end_ns) - early.start_ns;
  if (wait_ns <= 0) return;
  const Release release{kind, late.rank, late.name, late.phase, late.start_ns, last_met_ns};
  const std::size_t cause = cause_of(release);
  if (kind != WaitKind::kLateArrival) ++causes_[cause].count;
  charge(early.rank, early.waits_in, wait_ns, release, cause);
}

void Waits::close(std::int32_t comm, std::span<const Arrival> arrivals) {
  const std::int64_t last_met_ns = std::max(comm_met_ns_[comm], all_met_ns_);
  const auto release_by = [&](const Arrival& late) {
    return Release{WaitKind::kLateArrival, late.rank,  late.name, late.phase,
                   late.start_ns,          last_met_ns};
  };
  if (arrivals.size() < 2) return;
  const Arrival& last = arrivals.back();
  const std::size_t last_cause = cause_of(release_by(last));
  ++causes_[last_cause].count;

  bool all_met = true;
  for (auto early = arrivals.begin(); early + 1 != arrivals.end(); ++early) {
    if (profile_.names[early->waits_in].mpi.leaves_request) {
      Call& call = calls_[early->track];
      const bool waiting = call.polling || (call.mpi.role == "wait" && call.end_ns > last.start_ns);
      if (waiting && early->rank != last.rank) {
        offer(call, release_by(last));
      }
      all_met = false;
      continue;
    }
    // A rank that left a broadcast or a reduction early did not wait for those that came later.
    const auto late =
        std::partition_point(early + 1, arrivals.end(),
                             [&](const Arrival& other) {
                               return other.start_ns <= early->end_ns + profile_.clock_error_ns;
                             }) -
        1;
    all_met = all_met && &*late == &last;
    const std::int64_t wait_ns = std::min(late->start_ns, early->end_ns) - early->start_ns;
    if (wait_ns <= 0 || late->rank == early->rank) continue;
    const Release release = release_by(*late);
    charge(early->rank, early->waits_in, wait_ns, release,
           &*late == &last ? last_cause : cause_of(release));
  }
  if (!all_met) return;
  if (comm >= 0) comm_met_ns_[comm] = std::max(comm_met_ns_[comm], last.start_ns);
  if (arrivals.size() == profile_.traced_ranks) all_met_ns_ = std::max(all_met_ns_, last.start_ns);
}

std::int64_t Waits::exchange_last_send(std::int32_t source, std::int32_t dest,
                                       std::int64_t send_ns) {
  const std::uint64_t key = pair_key(source, dest);
  const std::size_t slot =
      channels_.size() < kMaxChannels ? source * ranks_.size() + dest : key * kGoldenRatio >> 32;
  Channel& channel = channels_[slot & (channels_.size() - 1)];
  const std::int64_t last_ns = channel.ranks == key ? channel.last_send_ns : kNever;
  channel = {key, send_ns};
  return last_ns;
}

void Waits::add_message(const MessageRow& message) {
  if (message.send_track < 0 || message.recv_track < 0) return;
  const std::int32_t source = profile_.tracks[message.send_track].rank;
  const std::int32_t dest = profile_.tracks[message.recv_track].rank;
  if (source < 0 || dest < 0 || source == dest) return;
  const std::int64_t last_met_ns = count_transfer(source, dest, message.send_ns);
  Call& sender = calls_[message.send_track];
  Call& receiver = calls_[message.recv_track];

  const bool completes_here = !receiver.collective && message.recv_ns > receiver.start_ns &&
                              message.recv_ns <= receiver.end_ns + kRoundingNs;
  const bool probing = receiver.mpi.is_blocking("probe") && message.send_ns < receiver.end_ns &&
                       message.post_ns >= receiver.start_ns;
  if (completes_here || probing || receiver.polling) {
    offer(receiver, {WaitKind::kLateSender, source, receiver.name, sender.phase, message.send_ns,
                     last_met_ns});
  }
  if (message.post_ns <= message.send_ns || sender.collective) return;
  const Release posted{WaitKind::kLateReceiver, dest,       sender.name, -1,
                       message.post_ns,         last_met_ns};
  if (!sender.mpi.leaves_request) {
    if (message.post_ns < sender.end_ns && sender.mpi.role != "wait" && sender.mpi.role != "poll")
      offer(sender, posted);
    return;
  }
  std::vector<Release>& to_come = sender.receives_to_come;
  if (to_come.size() == kMaxReceivesToCome) to_come.erase(to_come.begin());
  to_come.push_back(posted);
}

// A profile does not say which sends an MPI_Wait completes. If a receive is posted during the wait,
// the wait is assumed to have been for that receiver.
void Waits::offer_receives(Call& wait) {
  std::erase_if(wait.receives_to_come, [&](Release posted) {
    posted.name = wait.name;
    if (posted.time_ns > wait.start_ns && posted.time_ns < wait.end_ns) offer(wait, posted);
    return posted.time_ns < wait.end_ns;
  });
}

// A call that waits for several things is charged to the last of them.
void Waits::offer(Call& call, Release release) {
  if (release.rank == call.release.rank) {
    release.last_met_ns = std::min(release.last_met_ns, call.release.last_met_ns);
  }
  if (release.time_ns > call.release.time_ns ||
      (release.time_ns == call.release.time_ns && release.kind == WaitKind::kLateSender)) {
    call.release = release;
  }
}

void Waits::settle(Call& call, std::int32_t rank) {
  const Release release = std::exchange(call.release, {});
  // Between polls a rank may be working, unless they follow so closely that it can only be
  // spinning.
  const std::int64_t span_ns = release.time_ns - call.start_ns;
  const bool spinning = call.polling && call.inside_ns >= span_ns / 2 &&
                        span_ns - call.inside_ns <= call.calls * kSpinningGapNs;
  const std::int64_t wait_ns = spinning ? span_ns : std::min(span_ns, call.inside_ns);
  if (wait_ns <= 0) return;
  const std::size_t cause = cause_of(release);
  if (release.kind != WaitKind::kLateArrival) ++causes_[cause].count;
  charge(rank, call.name, wait_ns, release, cause);
}

std::size_t Waits::cause_of(const Release& release) {
  const std::uint64_t who = pair_key(release.rank, static_cast<std::int32_t>(release.kind));
  CauseKey key{who, pair_key(release.name, release.phase)};
  if (causes_.size() >= kMaxCauses && !cause_index_.contains(key)) {
    key.name_and_phase = pair_key(release.name, -1);
  }
  const auto [entry, added] = cause_index_.try_emplace(key, causes_.size());
  if (added) {
    causes_.push_back({release.kind, release.rank, release.name, second_of(key.name_and_phase)});
  }
  return entry->second;
}

void Waits::charge(std::int32_t victim, std::int32_t call_name, std::int64_t wait_ns,
                   const Release& release, std::size_t cause) {
  RankState& state = ranks_[victim];
  state.waited_ns += wait_ns;
  waited_in_[call_name] += wait_ns;

  Delay chief{release.time_ns};
  const auto book = [&](std::size_t payer, std::int64_t Cause::*account, std::int64_t part_ns) {
    causes_[payer].*account += part_ns;
    if (!pair_ns_.empty()) pair_ns_[causes_[payer].rank * ranks_.size() + victim] += part_ns;
    if (part_ns > chief.length_ns) chief = {release.time_ns, part_ns, payer};
  };
  // What the late rank itself lost since the two last met passes to whoever caused that.
  std::int64_t own_ns = wait_ns;
  const RankState& late = ranks_[release.rank];
  for (std::size_t age = 1; wait_ns >= kMinDelayNs && age <= late.delays.size(); ++age) {
    const Delay& delay = late.delays[(late.next_delay - age) % late.delays.size()];
    if (delay.time_ns <= release.last_met_ns || own_ns == 0) break;
    if (delay.time_ns > release.time_ns || causes_[delay.cause].rank == victim) continue;
    const std::int64_t part_ns = std::min(own_ns, delay.length_ns);
    book(delay.cause, &Cause::indirect_ns, part_ns);
    own_ns -= part_ns;
  }
  book(cause, &Cause::direct_ns, own_ns);
  if (wait_ns >= kMinDelayNs) state.delays[state.next_delay++ % state.delays.size()] = chief;
}

void Waits::finish() {
  for (const auto& [key, round] : rounds_) close(first_of(key), round.arrivals);
  rounds_.clear();
  for (std::size_t track = 0; track < calls_.size(); ++track) {
    if (calls_[track].release.rank >= 0) settle(calls_[track], profile_.tracks[track].rank);
  }
}

std::int64_t Waits::chances(const Cause& cause) const {
  if (cause.kind == WaitKind::kLateSender) return ranks_[cause.rank].sent;
  if (cause.kind == WaitKind::kLateReceiver) return ranks_[cause.rank].received;
  return arrivals_.at(pair_key(cause.rank, cause.name));
}

std::vector<std::int64_t> Waits::victims_of(std::int32_t culprit) const {
  if (pair_ns_.empty()) return {};
  const auto row = std::span(pair_ns_).subspan(culprit * ranks_.size(), ranks_.size());
  return {row.begin(), row.end()};
}

}  // namespace rankscope::analysis
