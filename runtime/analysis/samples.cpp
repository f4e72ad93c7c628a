#include "runtime/analysis/samples.hpp"

#include <fmt/format.h>

#include <map>

namespace rankscope::analysis {
namespace {

constexpr std::size_t kFunctionsPerPlace = 5;
// A callee stands for its caller's excess when it holds this much of it.
constexpr double kCalleeShare = 0.8;

using PlaceTimes = std::unordered_map<std::uint64_t, std::int64_t>;  // by place and function

template <typename Visit>
void for_each_sample(const Profile& profile, const std::vector<std::int32_t>& ranks, Visit visit) {
  Selection selection =
      profile.select(columns(&SampleRow::rank, &SampleRow::track, &SampleRow::phase,
                             &SampleRow::stack, &SampleRow::weight_ns));
  selection.ranks = ranks;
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

}  // namespace

Samples::Samples(const Profile& profile)
    : profile_(profile), stacks_(profile.stacks), stack_ns_(stacks_.size()) {
  PlaceTimes by_rank;
  PlaceTimes by_phase;
  HotFunctions hot;
  std::vector<bool> sampled(profile.ranks.size());
  for_each_sample(profile, {}, [&](int rank, int phase, int stack, std::int64_t ns) {
    if (stacks_[stack].name < 0) return;
    hot.total_ns += ns;
    stack_ns_[stack] += ns;
    sampled[rank] = true;
    by_rank[pair_key(rank, stacks_[stack].name)] += ns;
    if (phase >= 0) by_phase[pair_key(phase, stacks_[stack].name)] += ns;
  });
  if (hot.total_ns <= 0) return;
  sampled_ranks_ = std::count(sampled.begin(), sampled.end(), true);

  std::vector<SpreadBuilder> self(profile.names.size());
  for (const auto& [key, ns] : by_rank) self[second_of(key)].add(first_of(key), ns);
  const std::vector<std::int64_t> total_ns = with_callees(stack_ns_);
  const std::vector<std::int32_t> callers = chief_callers(stack_ns_);
  for (const std::size_t name :
       largest_by(self, [&](const SpreadBuilder& s) { return s.over(sampled_ranks_).mean_ns; })) {
    hot.functions.push_back({profile.names[name].text, profile.name_text(callers[name]),
                             self[name].over(sampled_ranks_),
                             total_ns[name] / static_cast<std::int64_t>(sampled_ranks_)});
  }
  hot.by_rank =
      hottest_by_place(by_rank, profile, [](int rank) { return fmt::format("rank {}", rank); });
  hot.by_phase =
      hottest_by_place(by_phase, profile, [&](int phase) { return profile.phase_path(phase); });
  hot_ = std::move(hot);
}

std::vector<std::int64_t> Samples::with_callees(const std::vector<std::int64_t>& stack_ns) const {
  std::vector<std::int64_t> total_ns(profile_.names.size());
  // A recursive function counts once per path.
  std::vector<std::int32_t> counted_for(profile_.names.size(), -1);
  for (std::int32_t leaf = 0; leaf < std::ssize(stack_ns); ++leaf) {
    for (std::int32_t frame = leaf; stack_ns[leaf] != 0 && frame >= 0;
         frame = stacks_[frame].parent) {
      const std::int32_t function = stacks_[frame].name;
      if (function < 0 || counted_for[function] == leaf) continue;
      counted_for[function] = leaf;
      total_ns[function] += stack_ns[leaf];
    }
  }
  return total_ns;
}

std::vector<std::int32_t> Samples::chief_callers(const std::vector<std::int64_t>& stack_ns) const {
  std::vector<std::int64_t> below_ns(stack_ns.size());
  for (std::int32_t leaf = 0; leaf < std::ssize(stack_ns); ++leaf) {
    for (std::int32_t frame = leaf; stack_ns[leaf] != 0 && frame >= 0;
         frame = stacks_[frame].parent) {
      below_ns[frame] += stack_ns[leaf];
    }
  }
  std::vector<std::int32_t> callers(profile_.names.size(), -1);
  std::vector<std::int64_t> most_ns(profile_.names.size());
  for (std::size_t frame = 0; frame < below_ns.size(); ++frame) {
    const std::int32_t function = stacks_[frame].name;
    if (function < 0 || stacks_[frame].parent < 0 || below_ns[frame] <= most_ns[function]) continue;
    most_ns[function] = below_ns[frame];
    callers[function] = stacks_[stacks_[frame].parent].name;
  }
  return callers;
}

Samples::Excess Samples::largest_excess(const std::vector<std::int32_t>& ranks) const {
  if (ranks.empty() || ranks.size() >= sampled_ranks_) return {};
  std::vector<std::int64_t> own_stack_ns(stack_ns_.size());
  for_each_sample(profile_, ranks,
                  [&](int, int, int stack, std::int64_t ns) { own_stack_ns[stack] += ns; });
  const std::vector<std::int64_t> own_ns = with_callees(own_stack_ns);
  const std::vector<std::int64_t> all_ns = with_callees(stack_ns_);
  const auto own = [&](std::size_t name) { return own_ns[name] / std::ssize(ranks); };
  const auto others = [&](std::size_t name) {
    return (all_ns[name] - own_ns[name]) / static_cast<std::int64_t>(sampled_ranks_ - ranks.size());
  };
  std::vector<std::int64_t> excess_ns(own_ns.size());
  for (std::size_t name = 0; name < own_ns.size(); ++name) {
    excess_ns[name] = own(name) - others(name);
  }
  const std::vector<std::size_t> order = largest(excess_ns);
  if (order.empty()) return {};

  // Every caller shares its callee's excess, so the most specific function is the deepest.
  const std::vector<std::int32_t> callers = chief_callers(own_stack_ns);
  std::size_t best = order.front();
  for (std::size_t step = 0; step < order.size(); ++step) {
    const auto callee = std::find_if(order.begin(), order.end(), [&](std::size_t name) {
      return name != best && callers[name] == static_cast<std::int32_t>(best);
    });
    if (callee == order.end() || excess_ns[*callee] < kCalleeShare * excess_ns[order.front()]) {
      break;
    }
    best = *callee;
  }
  return {profile_.names[best].text, profile_.name_text(callers[best]), own(best), others(best)};
}

std::vector<std::string> hottest_outside_mpi(const Setting& setting,
                                             const std::vector<std::uint64_t>& places) {
  const Profile& profile = setting.profile;
  Rows<char> is_in_mpi(profile.stacks.size());
  for (std::int32_t frame = 0; profile.stacks.has(frame); ++frame) {
    const std::string& name = profile.names[profile.stacks[frame].name].text;
    is_in_mpi[frame] = static_cast<char>(is_in_mpi[profile.stacks[frame].parent] != 0 ||
                                         name.starts_with("MPI_") || name.starts_with("PMPI_"));
  }
  std::unordered_map<std::uint64_t, std::map<std::int32_t, std::int64_t>> times;
  for (const std::uint64_t place : places) times[place];
  for_each_sample(profile, {}, [&](int rank, int phase, int stack, std::int64_t ns) {
    const auto place = times.find(pair_key(rank, setting.phases.fold(phase)));
    if (place != times.end() && is_in_mpi[stack] == 0)
      place->second[profile.stacks[stack].name] += ns;
  });
  std::vector<std::string> names;
  for (const std::uint64_t place : places) {
    const auto& functions = times[place];
    const auto most = std::ranges::max_element(functions, {}, [](auto& it) { return it.second; });
    names.push_back(most == functions.end() ? "" : profile.name_text(most->first));
  }
  return names;
}

}  // namespace rankscope::analysis
