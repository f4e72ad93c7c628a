#include "runtime/analysis/gpu_hang.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/analysis/findings.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMostKindsOfWork = 4;

Ranks common(const Ranks& left, const Ranks& right) {
  Ranks both;
  std::ranges::set_intersection(left, right, std::back_inserter(both));
  return both;
}

class GpuHang {
 public:
  GpuHang(const Profile& profile, const WaitGraph& graph) : profile_(profile), graph_(graph) {}

  [[nodiscard]] std::optional<Finding> explain(const Ranks& cycle) const {
    const Ranks stuck = graph_.stuck_ranks();
    if (std::ranges::none_of(stuck, [&](int rank) { return graph_.is_stuck_on_gpu(rank); }))
      return std::nullopt;
    Finding finding{.kind = "hang", .ranks = roots()};
    const Ranks& culprits = finding.ranks;
    if (culprits.empty() && !cycle.empty()) return std::nullopt;

    std::vector<std::string> sentences = unfinished_work(culprits, true);
    Ranks explained = culprits;
    if (const Ending::Blocked* group = wait_for(culprits)) {
      const NcclWait wait = graph_.nccl_wait(group->ranks[0]).value_or(NcclWait{});
      sentences.insert(sentences.begin(), describe_wait(*group, wait, culprits));
      finding.name = group->name;
      explained.insert(explained.end(), group->ranks.begin(), group->ranks.end());
      std::ranges::sort(explained);
    }
    if (sentences.empty() && !culprits.empty()) return std::nullopt;  // They are waited for in MPI.
    const std::size_t in_text =
        std::min<std::size_t>(std::max<std::size_t>(sentences.size(), 1), 3);
    for (std::string& sentence : unfinished_work(culprits, false))
      sentences.push_back(std::move(sentence));
    if (sentences.empty()) return std::nullopt;
    finding.text = os::joined({sentences.begin(), sentences.begin() + in_text}, " ");
    finding.evidence.assign(sentences.begin() + in_text, sentences.end());

    if (finding.name.empty() && !culprits.empty())
      finding.name = profile_.name_text(graph_.gpu_work(culprits[0]).name);
    Ranks others;
    std::ranges::set_difference(stuck, explained, std::back_inserter(others));
    if (!others.empty() && !finding.name.empty())
      finding.evidence.push_back("Held up in turn, or in other calls: " + os::format_ranks(others) +
                                 ".");
    return finding;
  }

 private:
  // The ranks that others wait for, and that wait for nobody.
  [[nodiscard]] Ranks roots() const {
    std::set<std::int32_t> roots;
    for (const Ending::Blocked& group : graph_.groups()) {
      if (!std::ranges::any_of(group.ranks, [&](int rank) { return graph_.stuck(rank); })) continue;
      for (const std::int32_t target : group.waits_for) {
        if (!graph_.stuck(target) || graph_.group_of(target).waits_for.empty())
          roots.insert(target);
      }
    }
    for (const std::int32_t rank : graph_.stuck_ranks()) {
      if (is_stalled_by_itself(rank)) roots.insert(rank);
    }
    return {roots.begin(), roots.end()};
  }

  [[nodiscard]] bool is_stalled_by_itself(int rank) const {
    const std::optional<NcclWait>& wait = graph_.nccl_wait(rank);
    const std::int32_t work = graph_.gpu_work(rank).name;
    return wait ? wait->why == NcclWait::Why::kAlone
                : work >= 0 && profile_.names[work].activity != Activity::kNccl;
  }

  [[nodiscard]] std::string waited(const Ending::Blocked& group) const {
    return graph_.is_undated(group.ranks[0]) ? "were waiting"
                                             : "waited " + os::format_duration(group.blocked_ns);
  }

  // The most telling wait for those ranks: in a call that they never made, and with most ranks in
  // it.
  [[nodiscard]] const Ending::Blocked* wait_for(const Ranks& culprits) const {
    const Ending::Blocked* best = nullptr;
    std::tuple<bool, bool, std::size_t> best_score;
    for (const Ending::Blocked& group : graph_.groups()) {
      const std::optional<NcclWait>& wait = graph_.nccl_wait(group.ranks[0]);
      if (!wait || !graph_.stuck(group.ranks[0])) continue;
      if (!culprits.empty() && common(group.waits_for, culprits).empty()) continue;
      const std::tuple score{wait->why == NcclWait::Why::kAbsent, wait->call.comm_peer < 0,
                             group.ranks.size()};
      if (best != nullptr && score <= best_score) continue;
      best = &group;
      best_score = score;
    }
    return best;
  }

  [[nodiscard]] std::string describe_wait(const Ending::Blocked& group, const NcclWait& wait,
                                          const Ranks& culprits) const {
    const std::string call = describe_call(profile_, wait.call);
    const std::string waiters = os::format_ranks(group.ranks) + " " + waited(group);
    const std::string late = os::capitalised(os::format_ranks(common(group.waits_for, culprits)));
    if (wait.why == NcclWait::Why::kAbsent) {
      return fmt::format("{} never entered {}{}, where {}.", late,
                         wait.call.comm_peer < 0 ? "" : "the other end of ", call, waiters);
    }
    if (wait.why == NcclWait::Why::kBehind)
      return fmt::format("{} queued {} but never reached it on the GPU, where {}.", late, call,
                         waiters);
    return fmt::format("Every member entered {}, but it never finished: {}.", call, waiters);
  }

  // Sentences on the GPU work that never finished, for the culprits or for the other ranks.
  [[nodiscard]] std::vector<std::string> unfinished_work(const Ranks& culprits,
                                                         bool of_culprits) const {
    std::map<std::string, Ranks> ranks_by_text;
    for (std::int32_t rank = 0; profile_.ranks.has(rank); ++rank) {
      if (std::ranges::binary_search(culprits, rank) != of_culprits) continue;
      const std::optional<NcclWait>& wait = graph_.nccl_wait(rank);
      if (wait && wait->why == NcclWait::Why::kAlone) {
        ranks_by_text[describe_call(profile_, wait->call) + ", although its peers did"].push_back(
            rank);
      } else if (const std::int32_t work = graph_.gpu_work(rank).name; work >= 0) {
        ranks_by_text[brief(os::without_parameters(profile_.name_text(work)))].push_back(rank);
      }
    }
    std::vector<std::string> sentences;
    for (const auto& [text, ranks] : ranks_by_text) {
      if (sentences.size() == kMostKindsOfWork) break;
      sentences.push_back(fmt::format("The GPU{} of {} never finished {}.",
                                      ranks.size() > 1 ? "s" : "", os::format_ranks(ranks), text));
    }
    return sentences;
  }

  const Profile& profile_;
  const WaitGraph& graph_;
};

}  // namespace

std::optional<Finding> explain_gpu_hang(const Profile& profile, const WaitGraph& graph,
                                        const Ranks& cycle) {
  return GpuHang(profile, graph).explain(cycle);
}

}  // namespace rankscope::analysis
