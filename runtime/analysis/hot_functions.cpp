#include "runtime/analysis/samples.hpp"

#include <fmt/format.h>

#include <map>

namespace rankscope::analysis {
namespace {

constexpr std::size_t kFunctionsPerPlace = 5;

using PlaceTimes = std::unordered_map<std::uint64_t, std::int64_t>;  // by place and function

template <typename Visit>
void for_each_sample(const Profile& profile, Visit visit) {
  const Selection selection =
      profile.select(columns(&SampleRow::rank, &SampleRow::track, &SampleRow::phase,
                             &SampleRow::stack, &SampleRow::weight_ns));
  for (Scan<SampleRow> rows(profile.reader, selection); const SampleRow* row = rows.next();) {
    if (profile.world >= 0 && profile.tracks[row->track].rank < 0) continue;
    if (row->rank >= 0 && row->stack >= 0) visit(row->rank, row->phase, row->stack, row->weight_ns);
  }
}

template <typename Describe>
std::vector<HotFunctions::Place> hottest_by_place(const PlaceTimes& times, const Profile& profile,
                                                  Describe describe) {
  using Function = std::pair<std::int32_t, std::int64_t>;
  std::map<std::int32_t, std::vector<Function>> grouped;
  for (const auto& [key, ns] : times) grouped[first_of(key)].emplace_back(second_of(key), ns);
  std::vector<HotFunctions::Place> places;
  for (const auto& [where, functions] : grouped) {
    HotFunctions::Place place{describe(where)};
    for (const Function& function : functions) place.total_ns += function.second;
    for (const std::size_t index : largest_by(
             functions, [](const Function& f) { return f.second; }, kFunctionsPerPlace)) {
      place.functions.push_back(
          {profile.name_text(functions[index].first), functions[index].second});
    }
    places.push_back(std::move(place));
  }
  keep_largest(places, [](const HotFunctions::Place& place) { return place.total_ns; });
  return places;
}

// From the time in each path, the time in each function and its callees.
std::vector<std::int64_t> with_callees(const Profile& profile,
                                       const std::vector<std::int64_t>& stack_ns) {
  std::vector<std::int64_t> total_ns(profile.names.size());
  // A recursive function counts once per path.
  std::vector<std::int32_t> counted_for(profile.names.size(), -1);
  for (std::int32_t leaf = 0; leaf < std::ssize(stack_ns); ++leaf) {
    for (std::int32_t frame = leaf; stack_ns[leaf] != 0 && frame >= 0;
         frame = profile.stacks[frame].parent) {
      const std::int32_t function = profile.stacks[frame].name;
      if (function < 0 || counted_for[function] == leaf) continue;
      counted_for[function] = leaf;
      total_ns[function] += stack_ns[leaf];
    }
  }
  return total_ns;
}

// For each function, its caller on the path with the most time in it.
std::vector<std::int32_t> chief_callers(const Profile& profile,
                                        const std::vector<std::int64_t>& stack_ns) {
  std::vector<std::int64_t> below_ns(stack_ns.size());
  for (std::int32_t leaf = 0; leaf < std::ssize(stack_ns); ++leaf) {
    for (std::int32_t frame = leaf; stack_ns[leaf] != 0 && frame >= 0;
         frame = profile.stacks[frame].parent) {
      below_ns[frame] += stack_ns[leaf];
    }
  }
  std::vector<std::int32_t> callers(profile.names.size(), -1);
  std::vector<std::int64_t> most_ns(profile.names.size());
  for (std::size_t frame = 0; frame < below_ns.size(); ++frame) {
    const std::int32_t function = profile.stacks[frame].name;
    if (function < 0 || profile.stacks[frame].parent < 0 || below_ns[frame] <= most_ns[function])
      continue;
    most_ns[function] = below_ns[frame];
    callers[function] = profile.stacks[profile.stacks[frame].parent].name;
  }
  return callers;
}

}  // namespace

std::optional<HotFunctions> find_hot_functions(const Profile& profile) {
  const Tree& stacks = profile.stacks;
  std::vector<std::int64_t> stack_ns(stacks.size());
  PlaceTimes by_rank;
  PlaceTimes by_phase;
  HotFunctions hot;
  std::vector<bool> sampled(profile.ranks.size());
  for_each_sample(profile, [&](int rank, int phase, int stack, std::int64_t ns) {
    if (stacks[stack].name < 0 || ns <= 0) return;
    hot.total_ns += ns;
    stack_ns[stack] += ns;
    sampled[rank] = true;
    by_rank[pair_key(rank, stacks[stack].name)] += ns;
    if (phase >= 0) by_phase[pair_key(phase, stacks[stack].name)] += ns;
  });
  if (hot.total_ns <= 0) return std::nullopt;
  const std::size_t ranks = std::count(sampled.begin(), sampled.end(), true);

  std::vector<SpreadBuilder> self(profile.names.size());
  for (const auto& [key, ns] : by_rank) self[second_of(key)].add(first_of(key), ns);
  const std::vector<std::int64_t> total_ns = with_callees(profile, stack_ns);
  const std::vector<std::int32_t> callers = chief_callers(profile, stack_ns);
  for (const std::size_t name :
       largest_by(self, [&](const SpreadBuilder& s) { return s.over(ranks).mean_ns; })) {
    hot.functions.push_back({profile.names[name].text, profile.name_text(callers[name]),
                             self[name].over(ranks),
                             total_ns[name] / static_cast<std::int64_t>(ranks)});
  }
  hot.by_rank =
      hottest_by_place(by_rank, profile, [](int rank) { return fmt::format("rank {}", rank); });
  hot.by_phase =
      hottest_by_place(by_phase, profile, [&](int phase) { return profile.phase_path(phase); });
  return hot;
}

}  // namespace rankscope::analysis
