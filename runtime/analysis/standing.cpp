#include "runtime/analysis/standing.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kRecentNs = 3 * kSecondNs;
constexpr std::size_t kMostFrames = 32;

// What a rank's main thread was sampled in.
struct Sampled {
  PathTimes recent;  // only where that agrees with the call that it is in
  std::map<std::int32_t, double> by_function;
  double total_ns = 0;
};

std::vector<Sampled> read_samples(const Measurements& measured, const WaitGraph& graph) {
  const Profile& profile = measured.setting.profile;
  const Samples& samples = measured.samples;
  std::vector<Sampled> ranks(profile.ranks.size());
  samples.for_each({}, profile.span, [&](const SampleRow& sample) {
    const std::int64_t ns = samples.main_ns(sample);
    if (ns <= 0) return;
    const CallPaths::Frame& path = samples.paths()[sample.stack];
    Sampled& rank = ranks[sample.rank];
    rank.by_function[profile.stacks[path.chief].name] += ns;
    rank.total_ns += ns;
    const bool is_blocked = graph.blocked(sample.rank);
    const std::int64_t age_ns =
        profile.ranks[sample.rank].life.end_ns - sample.time_ns - sample.wait_ns;
    if (is_blocked ? age_ns <= std::min(graph.blocked_ns(sample.rank), kRecentNs)
                   : age_ns <= kRecentNs && !path.is_in_mpi) {
      // The newer a sample, the more it counts.
      rank.recent[pair_key(sample.stack, sample.state)] +=
          std::exp2(-4.0 * std::max(age_ns, 0L) / kSecondNs);
    }
  });
  return ranks;
}

void add_frames(const Measurements& measured, const Sampled& sampled, Stack& stack) {
  const Profile& profile = measured.setting.profile;
  const CallPaths& paths = measured.samples.paths();
  std::map<std::int32_t, double> by_chief;
  for (const auto& [key, weight] : sampled.recent) by_chief[paths[first_of(key)].chief] += weight;
  const auto order = [&](const auto& entry) {
    return std::pair(by_chief[paths[first_of(entry.first)].chief], entry.second);
  };
  const std::uint64_t key = std::ranges::max_element(sampled.recent, {}, order)->first;
  const std::int32_t chief = paths[first_of(key)].chief;
  static_cast<Spot&>(stack) = paths.spot_of(first_of(key), thread_state_at(second_of(key)));
  stack.share = ratio(sampled.by_function.at(profile.stacks[chief].name), sampled.total_ns);
  for (std::int32_t frame = chief; frame >= 0 && stack.frames.size() < kMostFrames;
       frame = profile.stacks[frame].parent) {
    if (paths[frame].owner >= paths[chief].owner)
      stack.frames.push_back(place_text(paths.spot_at(frame)));
  }
}

Stack stack_of(const Measurements& measured, const WaitGraph& graph, const Sampled& sampled,
               std::int32_t rank) {
  const RankSummary& end = measured.report.ranks[rank];
  Stack stack;
  if (end.node < 0 || end.exit_code >= 0 || end.signal > 0) {
    stack.state = end.node < 0 ? "silent" : "ended";
    return stack;
  }
  if (!sampled.recent.empty()) add_frames(measured, sampled, stack);
  if (graph.blocked(rank)) {
    const Ending::Blocked& group = graph.group_of(rank);
    if (stack.file.empty() && !group.site.function.empty()) {
      static_cast<Spot&>(stack) = {group.site.function, group.site.file, group.site.line,
                                   stack.state};
      stack.frames = {place_text(stack)};
    }
    stack.call = group.name;
    stack.call_ns = graph.blocked_ns(rank);
    stack.is_in_call = true;
  }
  stack.phase = measured.setting.profile.phase_path(measured.host.last_phase(rank));
  stack.step = measured.training.last_step(rank);
  return stack;
}

}  // namespace

std::vector<Stack> find_stacks(const Measurements& measured, const WaitGraph& graph,
                               const Ranks& suspects) {
  const std::vector<Sampled> sampled = read_samples(measured, graph);
  std::vector<Stack> stacks;
  using Key = std::tuple<std::vector<std::string>, std::string, std::string, std::int64_t>;
  std::map<Key, std::size_t> index;
  for (std::int32_t rank = 0; rank < std::ssize(sampled); ++rank) {
    Stack stack = stack_of(measured, graph, sampled[rank], rank);
    std::vector<std::string> frames = stack.frames;
    // Ranks that compute in one function are at all of its lines.
    const bool computes =
        !stack.is_in_call && (stack.state == "running" || stack.state == "queued");
    if (computes && !frames.empty()) frames[0] = stack.function;
    const std::string doing = stack.is_in_call ? stack.call : computes ? "running" : stack.state;
    const auto [entry, is_new] =
        index.try_emplace({frames, doing, stack.phase, stack.step}, stacks.size());
    if (is_new) stacks.push_back(stack);
    Stack& group = stacks[entry->second];
    group.ranks.push_back(rank);
    group.call_ns = std::max(group.call_ns, stack.call_ns);
    group.share = std::min(group.share, stack.share);
  }
  std::ranges::stable_sort(stacks, {}, [&](const Stack& stack) {
    return std::pair(!std::ranges::binary_search(suspects, stack.ranks[0]), stack.ranks.size());
  });
  return stacks;
}

}  // namespace rankscope::analysis
