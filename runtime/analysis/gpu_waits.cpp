#include "runtime/analysis/gpu_waits.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "runtime/analysis/ranking.hpp"

namespace rankscope::analysis {
namespace {

// The members of a collective end together: within this, and a tenth of its shortest kernel.
constexpr std::int64_t kEndsAgreeWithinNs = 30'000, kEndsAgreeToOneIn = 10;
constexpr std::size_t kMaxOpenEnds = std::size_t{1} << 20, kLaunchLag = 64;

Waits::Arrival arrival_of(const Event& kernel, std::int32_t call) {
  return {kernel.start_ns, kernel.end_ns, kernel.rank, kernel.track, call,
          kernel.phase,    kernel.name};
}

}  // namespace

GpuWaits::GpuWaits(const Profile& profile, Waits& waits, Meetings& meetings)
    : profile_(profile),
      waits_(waits),
      meetings_(meetings),
      launches_(kLaunchLag),
      bandwidths_(profile),
      last_round_(profile.ranks.size()),
      all_met_ns_(profile.comms.size()) {
  is_launch_.reserve(profile.names.size());
  for (const Name& name : profile.names)
    is_launch_.push_back(
        name.activity == Activity::kCuda && NcclLaunches::is_launch(name.text) ? 1 : 0);
}

void GpuWaits::add_host_event(const Event& event) {
  advance(event.start_ns);
  const Name& name = profile_.names[event.name];
  const NcclLaunches::Place place{profile_.tracks[event.track].process, event.track, event.start_ns,
                                  event.end_ns};
  if (is_launch_[event.name] != 0) return launches_.add_launch(place, event.correlation);
  if (name.activity != Activity::kNccl) return;
  const bool is_transfer = name.nccl->kind == NcclRoleInfo::kTransfer;
  launches_.add_call(
      place, name.nccl,
      {event.name, event.comm, is_transfer ? event.tag : event.sequence, event.peer, event.bytes});
}

void GpuWaits::add_kernel(const Event& kernel) {
  advance(kernel.start_ns);
  if (profile_.names[kernel.name].activity != Activity::kNccl) {
    launches_.take(kernel.correlation);
  } else if (!kernel.unfinished()) {
    held_.push_back(kernel);
  }
}

void GpuWaits::advance(std::int64_t now_ns) {
  for (; !held_.empty() && held_.front().start_ns < now_ns - kLaunchSkewNs; held_.pop_front()) {
    expire(held_.front().start_ns);
    match(held_.front());
  }
  expire(now_ns - kLaunchSkewNs);
}

void GpuWaits::expire(std::int64_t now_ns) {
  while (!expiries_.empty() && expiries_.top().first + profile_.clock_error_ns < now_ns) {
    const std::size_t id = expiries_.top().second;
    expiries_.pop();
    if (const auto round = rounds_.find(id); round == rounds_.end()) {
      if (exchanges_.contains(id)) close_exchange(id);
    } else if (const std::int64_t end_ns = round->second.latest_end_ns;
               round->second.sequence >= 0 && end_ns + profile_.clock_error_ns >= now_ns) {
      expiries_.emplace(end_ns, id);
    } else {
      close_round(id);
    }
  }
}

void GpuWaits::match(const Event& kernel) {
  const std::shared_ptr<NcclLaunches::Batch> batch = launches_.take(kernel.correlation);
  if (batch && std::exchange(batch->is_taken, true)) return;
  std::vector<Call> calls = batch ? batch->calls : std::vector<Call>();
  // An imported kernel carries what its trace says of it.
  if (calls.empty() || (kernel.comm >= 0 && calls[0].comm < 0)) {
    calls.assign(1, {calls.empty() ? kernel.name : calls[0].name, kernel.comm, kernel.sequence,
                     kNone, kernel.bytes});
  }
  if (calls[0].comm >= 0 && profile_.comms[calls[0].comm].member_count == 1) return;
  const auto is_numbered_transfer = [&](const Call& call) {
    return profile_.names[call.name].nccl->kind == NcclRoleInfo::kTransfer && call.comm >= 0 &&
           call.sequence >= 0 && profile_.ranks.has(call.peer);
  };
  if (std::ranges::all_of(calls, is_numbered_transfer)) return join_exchange(kernel, calls);
  std::erase_if(calls, is_numbered_transfer);
  join_round(kernel, calls);
}

void GpuWaits::join_round(const Event& kernel, const std::vector<Call>& calls) {
  const Call& first = calls[0];
  const bool is_transfer = profile_.names[first.name].nccl->kind == NcclRoleInfo::kTransfer;
  const bool is_numbered = first.comm >= 0 && first.sequence >= 0 && !is_transfer;
  const std::size_t id =
      is_numbered
          ? by_sequence_.try_emplace(pair_key(first.comm, first.sequence), next_id_).first->second
          : round_ending_with(kernel, first.comm);
  Round& round = rounds_[id];
  const std::int64_t length_ns = kernel.end_ns - kernel.start_ns;
  if (id == next_id_) {
    ++next_id_;
    round = {.transfer = {.comm = first.comm, .name = first.name, .bytes = 0},
             .sequence = is_numbered ? first.sequence : kNone,
             .shortest_ns = length_ns};
    for (const Call& call : calls)
      round.transfer.bytes = saturating_sum(round.transfer.bytes, std::max(call.bytes, 0L));
    if (is_transfer || std::ranges::count(calls, first.name, &Call::name) != std::ssize(calls))
      round.transfer.bytes = kNone;
    if (!is_numbered)
      round.by_end = by_end_.emplace(std::tuple(first.comm, kernel.name, kernel.end_ns), id);
    expiries_.emplace(kernel.end_ns, id);
  }
  // Without their peers, sends and receives are best named by the kernel that carries them.
  round.arrivals.push_back(arrival_of(kernel, is_transfer ? kernel.name : first.name));
  const bool is_rooted = profile_.names[first.name].nccl->kind == NcclRoleInfo::kRooted;
  meetings_.enter(round.meeting, kernel, is_rooted ? Ticket::Needs::kUnknown : Ticket::Needs::kAll);
  round.shortest_ns = std::min(round.shortest_ns, length_ns);
  round.latest_end_ns = std::max(round.latest_end_ns, kernel.end_ns);
  last_round_[kernel.rank] = id;
  if (first.comm >= 0 && round.arrivals.size() == profile_.comms[first.comm].traced_members)
    close_round(id);
}

// Gives next_id_ if there is none.
std::size_t GpuWaits::round_ending_with(const Event& kernel, std::int32_t comm) {
  std::size_t nearest = next_id_;
  std::int64_t nearest_ns = std::numeric_limits<std::int64_t>::max();
  const auto consider = [&](const ByEnd::value_type& entry) {
    const auto& [its_comm, name, end_ns] = entry.first;
    if (its_comm != comm || name != kernel.name || last_round_[kernel.rank] == entry.second) return;
    const std::int64_t shortest_ns =
        std::min(rounds_.at(entry.second).shortest_ns, kernel.end_ns - kernel.start_ns);
    const std::int64_t apart_ns = std::abs(end_ns - kernel.end_ns);
    if (apart_ns < nearest_ns && apart_ns <= kEndsAgreeWithinNs + profile_.clock_error_ns +
                                                 shortest_ns / kEndsAgreeToOneIn) {
      nearest_ns = apart_ns;
      nearest = entry.second;
    }
  };
  const auto later = by_end_.lower_bound({comm, kernel.name, kernel.end_ns});
  if (later != by_end_.end()) consider(*later);
  if (later != by_end_.begin()) consider(*std::prev(later));
  return nearest;
}

void GpuWaits::close_round(std::size_t id) {
  Round round = std::move(rounds_.extract(id).mapped());
  Bandwidths::Transfer& transfer = round.transfer;
  if (round.sequence >= 0) {
    by_sequence_.erase(pair_key(transfer.comm, round.sequence));
  } else {
    by_end_.erase(round.by_end);
    rounds_matched_by_time_ += round.arrivals.size() > 1 ? 1 : 0;
  }
  round.meeting->expected = round.arrivals.size();
  waits_.add_round(transfer.comm, round.arrivals);
  if (transfer.comm < 0) return;
  const Comm& comm = profile_.comms[transfer.comm];
  transfer.time_ns = round.latest_end_ns - round.arrivals.back().start_ns;
  transfer.may_include_waits = std::ssize(round.arrivals) < comm.member_count;
  if (round.arrivals.size() >= comm.traced_members) bandwidths_.add(transfer);
}

bool GpuWaits::is_all_to_all(const Event& kernel, const std::vector<Call>& calls) const {
  const std::int64_t others = profile_.comms[calls[0].comm].member_count - 1;
  if (std::ssize(calls) < 2 * others) return false;
  std::set<std::pair<int, int>> ends;
  for (const Call& call : calls) {
    if (call.peer != kernel.rank) ends.emplace(call.peer, call.name);
  }
  return others > 0 && std::ssize(ends) == 2 * others;
}

void GpuWaits::join_exchange(const Event& kernel, const std::vector<Call>& calls) {
  const std::size_t id = next_id_++;
  const std::int32_t comm = calls[0].comm;
  const bool all_to_all = is_all_to_all(kernel, calls);
  Exchange& exchange = exchanges_[id] = {.arrival = arrival_of(kernel, kAllToAll),
                                         .comm = comm,
                                         .is_all_to_all = all_to_all,
                                         .last_met_ns = all_met_ns_[comm]};
  expiries_.emplace(kernel.end_ns, id);
  bool comes_last = true;
  std::int64_t received = 0;
  std::set<std::int32_t> sources;
  for (const Call& call : calls) {
    if (call.peer != kernel.rank) comes_last = meet(id, kernel, call) && comes_last;
    if (profile_.names[call.name].nccl != "recv") continue;
    received = saturating_sum(received, std::max(call.bytes, 0L));
    sources.insert(call.peer);
    exchange.transfer = {.comm = comm, .name = call.name, .source = call.peer, .dest = kernel.rank};
  }
  // A sender may be done before its data has left, so transfers are timed where they arrive.
  exchange.transfer.bytes =
      sources.size() == 1 && !sources.contains(kernel.rank) ? received : kNone;
  if (!all_to_all) return;
  waits_.count_arrival(exchange.arrival, comes_last);
  exchange.transfer = {.comm = comm,
                       .name = kAllToAll,
                       .bytes = comes_last ? received / std::ssize(sources) : kNone};
  if (comes_last) all_met_ns_[comm] = kernel.start_ns;
}

// True if the other end had started already.
bool GpuWaits::meet(std::size_t id, const Event& kernel, const Call& call) {
  const Exchange& late = exchanges_.at(id);
  const bool sends = profile_.names[call.name].nccl == "send";
  const std::int32_t source = sends ? late.arrival.rank : call.peer;
  const std::int32_t dest = sends ? call.peer : late.arrival.rank;
  if (open_ends_.size() >= kMaxOpenEnds) open_ends_.clear();
  const auto [end, is_first] =
      open_ends_.try_emplace({call.comm, source, dest, call.sequence}, OpenEnd{id, call.name});
  meetings_.enter(end->second.meeting, kernel,
                  sends ? Ticket::Needs::kUnknown : Ticket::Needs::kAll);
  if (is_first) return false;
  const OpenEnd other = end->second;
  open_ends_.erase(end);

  const auto found = exchanges_.find(other.exchange);
  const bool both_all_to_all =
      found != exchanges_.end() && found->second.is_all_to_all && late.is_all_to_all;
  const std::int64_t last_met_ns =
      both_all_to_all ? 0 : waits_.count_transfer(source, dest, late.arrival.start_ns);
  if (found == exchanges_.end()) return true;
  Exchange& early = found->second;
  // Of a peer that both sends and receives, the send is the one to name.
  if (early.released_by.rank == late.arrival.rank && !sends) return true;
  early.released_by = late.arrival;
  early.kind = sends ? WaitKind::kLateSender : WaitKind::kLateReceiver;
  if (both_all_to_all) {
    early.kind = WaitKind::kLateArrival;
  } else {
    early.released_by.name = other.name;
    early.last_met_ns = last_met_ns;
  }
  return true;
}

void GpuWaits::close_exchange(std::size_t id) {
  Exchange exchange = exchanges_.extract(id).mapped();
  std::int64_t moving_from_ns = exchange.arrival.start_ns;
  if (exchange.released_by.rank >= 0) {
    waits_.add_wait(exchange.arrival, exchange.released_by, exchange.kind, exchange.last_met_ns);
    moving_from_ns = exchange.released_by.start_ns;
  }
  Bandwidths::Transfer& transfer = exchange.transfer;
  transfer.time_ns = exchange.arrival.end_ns - moving_from_ns;
  transfer.may_include_waits = transfer.source >= 0 && profile_.ranks[transfer.source].traced == 0;
  bandwidths_.add(transfer);
}

void GpuWaits::finish() { advance(std::numeric_limits<std::int64_t>::max()); }

void GpuWaits::describe(GpuUse& use) const {
  std::map<std::int32_t, GpuUse::Late> late;
  for (const Waits::Cause& cause : waits_.causes()) {
    if (cause.kind != WaitKind::kLateArrival || !is_on_gpu(profile_, cause.name)) continue;
    GpuUse::Late& sums = late[cause.rank];
    sums = {cause.rank, sums.last + cause.count, waits_.gpu_rounds(cause.rank),
            sums.caused_ns + cause.total_ns()};
  }
  for (const auto& [rank, sums] : late) use.late.push_back(sums);
  keep_largest(use.late, [](const GpuUse::Late& rank) { return rank.caused_ns; });
  use.bandwidth = bandwidths_.rows();
  use.rounds_matched_by_time = rounds_matched_by_time_;
}

}  // namespace rankscope::analysis
