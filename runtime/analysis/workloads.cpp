#include "runtime/analysis/workloads.hpp"

#include <memory>

namespace rankscope::analysis {

Workloads::Workloads(const Setting& setting, const Replay& replay)
    : setting_(setting), replay_(replay) {
  const auto is_peer = [&](std::int32_t rank) {
    return setting.profile.ranks[rank].traced != 0 && !setting.roles[rank].serves;
  };
  for (std::int32_t rank = 0; setting.profile.ranks.has(rank); ++rank) {
    if (is_peer(rank)) peers_.push_back(rank);
  }
  for (const Pieces::Total& piece : replay.pieces()) {
    if (!piece.is_work() || piece.time_ns <= 0 || !is_peer(piece.rank)) continue;
    std::int64_t& sum_ns = times_[Slot::of(piece)][piece.rank];
    sum_ns = saturating_sum(sum_ns, piece.time_ns);
  }
}

std::int64_t Workloads::of(std::int32_t rank, Slot slot) const {
  const auto by_rank = times_.find(slot);
  if (by_rank == times_.end()) return 0;
  const auto time = by_rank->second.find(rank);
  return time == by_rank->second.end() ? 0 : time->second;
}

std::vector<Workloads::Slot> Workloads::slots() const {
  std::vector<Slot> all;
  all.reserve(times_.size());
  for (const auto& [slot, by_rank] : times_) all.push_back(slot);
  return all;
}

std::vector<Workloads::Excess> Workloads::excesses(const Ranks& ranks) const {
  std::vector<Excess> all;
  if (ranks.empty() || ranks.size() >= peers_.size()) return all;
  for (const auto& [slot, by_rank] : times_) {
    SpreadBuilder own;
    SpreadBuilder others;
    for (const auto& [rank, ns] : by_rank)
      (std::ranges::binary_search(ranks, rank) ? own : others).add(rank, ns);
    all.push_back(
        {slot, own.over(ranks.size()).mean_ns, others.over(peers_.size() - ranks.size()).mean_ns});
  }
  keep_largest(all, [](const Excess& excess) { return excess.extra_ns(); });
  return all;
}

Scenario Workloads::level(const Ranks& ranks, const std::vector<Slot>& slots, Target target) const {
  std::map<std::pair<Slot, std::int32_t>, double> factors;
  const auto is_chosen = [&](int rank) { return std::ranges::binary_search(ranks, rank); };
  const std::size_t other_count = peers_.size() - std::ranges::count_if(peers_, is_chosen);
  for (const Slot slot : slots) {
    const std::map<std::int32_t, std::int64_t>& by_rank = times_.at(slot);
    std::vector<std::int64_t> others_ns;
    double sum_ns = 0;
    for (const auto& [rank, ns] : by_rank) {
      sum_ns += ns;
      if (!is_chosen(rank)) others_ns.push_back(ns);
    }
    // Ranks that never work in the slot count as zeros, at the far end.
    std::ranges::sort(others_ns, std::greater());
    const double median_ns = other_count / 2 < others_ns.size() ? others_ns[other_count / 2] : 0;
    for (const auto& [rank, ns] : by_rank) {
      if (!is_chosen(rank)) continue;
      factors[{slot, rank}] = target == Target::kMean ? sum_ns / std::ssize(peers_) / ns
                                                      : std::min(median_ns / ns, 1.0);
    }
  }
  return {
      [shared = std::make_shared<const decltype(factors)>(std::move(factors))](const Piece& piece) {
        const auto found = shared->find({Slot::of(piece), piece.rank});
        return found == shared->end() ? 1 : found->second;
      }};
}

std::optional<StepWatch> Workloads::watch(const Ranks& ranks, Slot slot) const {
  constexpr std::int64_t kFewestSteps = 3;
  using Side = StepWatch::Side;
  std::vector<Side> sides(setting_.profile.ranks.size());
  for (const std::int32_t rank : peers_)
    sides[rank] = std::ranges::binary_search(ranks, rank) ? Side::kLate : Side::kPeer;
  const auto peer = std::ranges::find(sides, Side::kPeer) - sides.begin();
  const auto is_repeated_alike = [&](StepWatch::Marker marker) {
    std::int64_t own = 0;
    std::int64_t others = 0;
    for (const Pieces::Total& piece : replay_.pieces()) {
      if (piece.name != marker.name || (marker.name < 0 && piece.phase != marker.phase)) continue;
      own += piece.rank == ranks.front() ? piece.entries : 0;
      others += piece.rank == peer ? piece.entries : 0;
    }
    // Each window may cut a step on one rank and not on the other.
    const std::int64_t windows = std::ssize(setting_.profile.ranks[ranks.front()].windows);
    return own >= kFewestSteps &&
           std::abs(own - others) <= std::max<std::int64_t>(std::min(windows, own / 20), 1);
  };
  const Piece watched{.phase = slot.phase, .use = slot.use};
  for (std::int32_t phase = slot.phase; phase >= 0; phase = setting_.phases.parent(phase)) {
    if (is_repeated_alike({phase}))
      return StepWatch({phase}, "steps of " + brief(setting_.phases.path(phase)), sides, watched);
  }
  std::map<std::int32_t, std::int64_t> by_call;
  for (const Waits::Cause& cause : replay_.waits().causes()) {
    const bool is_called =
        cause.name >= 0 && setting_.profile.names[cause.name].category != Category("kernel");
    if (is_called && sides[cause.rank] == Side::kLate) by_call[cause.name] += cause.total_ns();
  }
  const auto chief = std::ranges::max_element(by_call, {}, [](auto& it) { return it.second; });
  if (chief == by_call.end() || !is_repeated_alike({kNone, chief->first})) return std::nullopt;
  return StepWatch({kNone, chief->first},
                   "rounds of " + brief(call_text(setting_.profile, chief->first)), sides, watched);
}

}  // namespace rankscope::analysis
