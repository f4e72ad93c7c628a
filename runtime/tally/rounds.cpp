#include "runtime/tally/rounds.hpp"

#include <algorithm>

namespace rankscope::tally {
namespace {

// Of rounds and of their members together.
constexpr std::int64_t kMaxOpen = 1 << 18;
constexpr std::size_t kMaxCommSizes = 1 << 20;
// Allows for the clocks' error, and for their drift between two measurements.
constexpr std::int64_t kClockSlackNs = 1'000'000, kSlackIsOneIn = 8;

void shift(Arrivals& arrivals, std::int64_t by_ns) {
  arrivals.last_ns += by_ns;
  if (arrivals.root_ns != kNever) arrivals.root_ns += by_ns;
}

}  // namespace

void Rounds::add(Arrivals arrival, const Member& member, bool stays) {
  arrival.last_ns = member.start_ns;
  arrival.last_rank = member.rank;
  const auto entry = merge(arrival);
  std::vector<Member>& members = entry->second.members;
  members.reserve(2);
  members.push_back(member);
  ++open_members_;
  advance(entry, stays);
}

void Rounds::add_comm_members(std::uint64_t comm, std::int32_t count) {
  if (has_parent_) {
    parcels_[kParent].joined.emplace_back(comm, count);
  } else if (comm_sizes_.size() < kMaxCommSizes) {
    comm_sizes_[comm] += count;
  }
}

Rounds::Table::iterator Rounds::merge(const Arrivals& more) {
  if (std::ssize(rounds_) + open_members_ >= kMaxOpen) give_up_oldest();
  const auto [entry, is_new] = rounds_.try_emplace(more.key);
  Arrivals& sum = entry->second.sum;
  if (is_new) {
    sum = more;
    entry->second.serial = serial_++;
    return entry;
  }
  if (more.last_ns > sum.last_ns) {
    sum.last_ns = more.last_ns;
    sum.last_rank = more.last_rank;
  }
  sum.root_ns = std::max(sum.root_ns, more.root_ns);
  sum.count += more.count;
  sum.expected = std::max(sum.expected, more.expected);
  return entry;
}

void Rounds::advance(Table::iterator entry, bool stays) {
  Round& round = entry->second;
  std::int32_t expected = round.sum.expected;
  if (expected == 0) {
    const auto size = comm_sizes_.find(round.sum.comm);
    if (size != comm_sizes_.end()) expected = size->second;
  }
  // Once some members have gone up, the rest must follow, or the parent would wait for ever.
  if (round.sent == 0 && round.sum.count == expected) {
    close(entry, &round.sum);
  } else if (has_parent_ && (!stays || round.sent > 0) && !std::exchange(round.is_due, true)) {
    due_.push_back(entry->first);
  }
}

// The round's members are in the order of their starts.
Outcome Rounds::outcome_of(const Member& member, const Round& round, const Arrivals& whole) {
  const std::int64_t elsewhere = whole.count - std::ssize(round.members);
  // A poor clock must not cost a long call the whole of its wait.
  const std::int64_t slack_ns =
      elsewhere > 0 ? std::max(kClockSlackNs, (member.end_ns - member.start_ns) / kSlackIsOneIn)
                    : 0;
  if (member.leaves_request || member.part == Member::Part::kReceive)
    return {whole.root_ns, whole.last_ns, whole.last_rank};
  Outcome outcome{whole.root_ns <= member.end_ns + slack_ns ? whole.root_ns : kNever};
  if (whole.last_ns <= member.end_ns + (member.needs_last() ? slack_ns : 0))
    return {outcome.root_ns, whole.last_ns, whole.last_rank};

  // It left before the last one came. Only on this node is it known who came before that.
  const Member& last =
      std::ranges::upper_bound(round.members, member.end_ns, {}, &Member::start_ns)[-1];
  const std::int64_t unexplained_ns = member.end_ns - std::max(last.start_ns, outcome.root_ns);
  return {outcome.root_ns, last.start_ns, last.rank,
          elsewhere > (member.needs_last() ? 0 : 1) && unexplained_ns > kClockSlackNs};
}

Rounds::Table::iterator Rounds::close(Table::iterator entry, const Arrivals* whole) {
  Round& round = entry->second;
  std::ranges::sort(round.members, {}, &Member::start_ns);
  for (const Member& member : round.members)
    on_closed_(member,
               whole != nullptr ? outcome_of(member, round, *whole) : Outcome{.is_in_doubt = true});
  open_members_ -= std::ssize(round.members);
  if (whole != nullptr) {
    for (const int child : round.children) parcels_[child].rounds.push_back(*whole);
  }
  return rounds_.erase(entry);
}

// The members that they lack were lost, or are not recorded.
void Rounds::give_up_oldest() {
  std::vector<std::int64_t> serials;
  serials.reserve(rounds_.size());
  for (const auto& [key, round] : rounds_) serials.push_back(round.serial);
  const auto middle = serials.begin() + std::ssize(serials) / 2;
  std::ranges::nth_element(serials, middle);
  for (auto entry = rounds_.begin(); entry != rounds_.end();)
    entry = entry->second.serial <= *middle ? close(entry, nullptr) : std::next(entry);
  std::erase_if(due_, [this](std::uint64_t key) { return !rounds_.contains(key); });
}

void Rounds::receive(int link, const Parcel& parcel, std::int64_t offset_ns) {
  for (const auto& [comm, count] : parcel.joined) add_comm_members(comm, count);
  for (Arrivals arrivals : parcel.rounds) {
    shift(arrivals, offset_ns);
    if (link == kParent) {
      if (const auto entry = rounds_.find(arrivals.key); entry != rounds_.end())
        close(entry, &arrivals);
      continue;
    }
    const auto entry = merge(arrivals);
    std::vector<int>& children = entry->second.children;
    if (std::ranges::find(children, link) == children.end()) children.push_back(link);
    advance(entry, false);
  }
}

std::int64_t Rounds::open_after(std::int64_t time_ns) const {
  std::int64_t count = 0;
  for (const auto& [key, round] : rounds_)
    count +=
        std::ranges::count_if(round.members, [&](const Member& it) { return it.end_ns > time_ns; });
  return count;
}

std::map<int, Parcel> Rounds::take_parcels(bool goes_up, std::int64_t offset_ns) {
  for (const std::uint64_t key : goes_up ? std::exchange(due_, {}) : decltype(due_)()) {
    const auto entry = rounds_.find(key);
    if (entry == rounds_.end() || !std::exchange(entry->second.is_due, false)) continue;
    Round& round = entry->second;
    parcels_[kParent].rounds.emplace_back(round.sum).count -=
        std::exchange(round.sent, round.sum.count);
  }
  for (auto& [link, parcel] : parcels_) {
    for (Arrivals& arrivals : parcel.rounds) shift(arrivals, -offset_ns);
  }
  return std::exchange(parcels_, {});
}

}  // namespace rankscope::tally
