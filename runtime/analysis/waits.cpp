#include "runtime/analysis/waits.hpp"

#include <bit>
#include <utility>

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxRanksWithPairs = 1024;
constexpr std::size_t kMaxChannels = std::size_t{1} << 20;
constexpr std::size_t kMaxCauses = std::size_t{1} << 20;  // past it, phases are not told apart
constexpr std::int64_t kMinDelayNs = 5'000;  // shorter ones would crowd out those that matter
constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

}  // namespace

std::size_t Waits::CauseHash::operator()(const CauseKey& key) const noexcept {
  return key.who * kGoldenRatio + key.what;
}

Waits::Waits(const Profile& profile, const FoldedPhases& phases, const Rows<Role>& roles)
    : profile_(profile),
      phases_(phases),
      roles_(roles),
      ranks_(profile.ranks.size()),
      comm_met_ns_(profile.comms.size(), kNever),
      channels_(std::min(std::bit_ceil(ranks_.size() * ranks_.size()), kMaxChannels)),
      lines_(profile.stacks.size(), kNone),
      waited_in_(profile.names.size()),
      pair_ns_(ranks_.size() <= kMaxRanksWithPairs ? ranks_.size() * ranks_.size() : 0) {
  std::unordered_map<std::uint64_t, std::int32_t> first;
  for (std::int32_t site = 0; profile.stacks.has(site); ++site) {
    const auto [file, line] = profile.lines[site];
    if (file >= 0) lines_[site] = first.try_emplace(pair_key(file, line), site).first->second;
  }
}

void Waits::note_meeting(std::int32_t comm, std::size_t members, std::int64_t time_ns) {
  if (comm >= 0) comm_met_ns_[comm] = std::max(comm_met_ns_[comm], time_ns);
  if (members == profile_.traced_ranks) all_met_ns_ = std::max(all_met_ns_, time_ns);
}

void Waits::add_round(std::int32_t comm, std::span<const Arrival> arrivals) {
  for (const Arrival& arrival : arrivals) count_arrival(arrival, false);
  if (arrivals.size() < 2) return;
  const auto release_by = [&, met_ns = last_met_ns(comm)](const Arrival& late) {
    return Release{WaitKind::kLateArrival, late.rank, late.name, late.phase,
                   late.start_ns,          met_ns,    comm};
  };
  count_late(release_by(arrivals.back()));
  bool all_met = true;
  for (auto early = arrivals.begin(); early + 1 != arrivals.end(); ++early) {
    // A rank that left a broadcast or a reduction early did not wait for those that came later.
    const auto after = std::partition_point(early + 1, arrivals.end(), [&](const Arrival& other) {
      return other.start_ns <= early->end_ns + profile_.clock_error_ns;
    });
    all_met = all_met && after == arrivals.end();
    const Arrival& late = after[-1];
    const std::int64_t wait_ns = std::min(late.start_ns, early->end_ns) - early->start_ns;
    if (wait_ns > 0 && late.rank != early->rank)
      charge(early->rank, early->waits_in, wait_ns, release_by(late));
  }
  if (all_met) note_meeting(comm, arrivals.size(), arrivals.back().start_ns);
}

void Waits::count_arrival(const Arrival& arrival, bool is_last) {
  count_round(arrival.rank, arrival.name);
  ++ranks_[arrival.rank].gpu_rounds;
  if (is_last) count_late({WaitKind::kLateArrival, arrival.rank, arrival.name, arrival.phase});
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
  if (kind != WaitKind::kLateArrival) count_late(release);
  charge(early.rank, early.waits_in, wait_ns, release);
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

std::size_t Waits::cause_of(const Release& release) {
  const std::uint64_t who =
      pair_key(release.rank, 4 * lines_[release.site] + static_cast<std::int32_t>(release.kind));
  CauseKey key{who, pair_key(release.name, phases_.fold(release.phase))};
  if (causes_.size() >= kMaxCauses && !cause_index_.contains(key)) {
    key.what = pair_key(release.name, -1);
  }
  const auto [entry, added] = cause_index_.try_emplace(key, causes_.size());
  if (added) {
    causes_.push_back({release.kind, release.rank, release.name, second_of(key.what)});
    causes_.back().site = lines_[release.site];
  }
  causes_[entry->second].comm = release.comm;
  return entry->second;
}

void Waits::note_if_before_tally(std::int32_t victim, std::int32_t call_name, std::int64_t wait_ns,
                                 const Release& release) {
  const std::int64_t start_ns = release.time_ns - wait_ns;
  wait_ns = std::min(wait_ns, profile_.nodes[profile_.ranks[victim].node].waits_from_ns - start_ns);
  if (wait_ns <= 0) return;
  CauseKey key{pair_key(victim, release.rank),
               pair_key(call_name, static_cast<std::int32_t>(release.kind))};
  if (before_tally_.size() >= kMaxCauses && !before_tally_.contains(key))
    key.who = pair_key(victim, kAny);
  WaitRow& row = before_tally_[key];
  if (row.calls++ == 0)
    row = {victim, kNone, call_name, to_string(release.kind), second_of(key.who), 1};
  row.total_ns += wait_ns;
  if (wait_ns <= row.max_ns) return;
  row.max_ns = wait_ns;
  row.max_start_ns = start_ns;
}

std::vector<WaitRow> Waits::before_tally() const {
  std::vector<WaitRow> rows;
  rows.reserve(before_tally_.size());
  for (const auto& [key, row] : before_tally_) rows.push_back(row);
  return rows;
}

void Waits::charge(std::int32_t victim, std::int32_t call_name, std::int64_t wait_ns,
                   const Release& release) {
  RankState& state = ranks_[victim];
  state.waited_ns += wait_ns;
  waited_in_[call_name] += wait_ns;
  note_if_before_tally(victim, call_name, wait_ns, release);

  Delay chief{release.time_ns};
  const auto book = [&](std::size_t payer, std::int64_t Cause::*account, std::int64_t part_ns) {
    if (part_ns > chief.length_ns) chief = {release.time_ns, part_ns, payer};
    // A server loses nothing by waiting, though it passes the delay on.
    if (roles_[victim].serves) return;
    causes_[payer].*account += part_ns;
    if (!pair_ns_.empty()) pair_ns_[causes_[payer].rank * ranks_.size() + victim] += part_ns;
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
  const std::size_t cause = cause_of(release);
  // The wait that takes the sum past a power of two is picked by its cost, so it is a typical one.
  const auto before_ns = static_cast<std::uint64_t>(causes_[cause].direct_ns);
  if (std::bit_width(before_ns + own_ns) > std::bit_width(before_ns))
    causes_[cause].example = {release.time_ns - wait_ns, release.time_ns};
  book(cause, &Cause::direct_ns, own_ns);
  if (wait_ns >= kMinDelayNs) state.delays[state.next_delay++ % state.delays.size()] = chief;
}

std::int64_t Waits::chances(const Cause& cause) const {
  if (cause.kind == WaitKind::kLateSender) return ranks_[cause.rank].sent;
  if (cause.kind == WaitKind::kLateReceiver) return ranks_[cause.rank].received;
  const auto rounds = arrivals_.find({pair_key(cause.rank, cause.name), pair_key(cause.site, 0)});
  return rounds == arrivals_.end() ? cause.count : rounds->second;
}

std::vector<std::int64_t> Waits::victims_of(std::int32_t culprit) const {
  if (pair_ns_.empty()) return {};
  const auto row = std::span(pair_ns_).subspan(culprit * ranks_.size(), ranks_.size());
  return {row.begin(), row.end()};
}

}  // namespace rankscope::analysis
