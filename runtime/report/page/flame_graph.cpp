// The sampled call paths, with the CPU time and the main threads' wall time of each, by rank and
// phase.
#include <unordered_map>

#include "runtime/analysis/folded_phases.hpp"
#include "runtime/analysis/samples.hpp"
#include "runtime/report/page/rank_grid.hpp"

namespace rankscope::report::page {
namespace {

constexpr std::size_t kFrameBudget = 40'000;
constexpr std::size_t kPhaseBudget = 256;

struct Pruned {
  std::vector<std::int32_t> kept;
  Rows<std::int32_t> numbers;  // of each row, or of its nearest ancestor that was kept
};

// Stores the parents of a tree's heaviest rows, numbered from 1 under a root of 0.
Pruned put_pruned(Page& page, const std::string& as, const Tree& tree, const Rows<double>& own,
                  std::size_t most) {
  std::vector<double> totals(tree.size());
  for (std::int32_t row = 0; row < std::ssize(tree); ++row) {
    for (std::int32_t at = row; at >= 0 && own[row] > 0; at = tree[at].parent)
      totals[at] += own[row];
  }
  std::vector<double> ranked = totals;
  std::sort(ranked.rbegin(), ranked.rend());
  const double least = ranked.size() > most ? ranked[most] : 0;

  Rows<std::int32_t> numbers(tree.size());
  std::vector<std::int32_t> kept;
  for (std::int32_t row = 0; row < std::ssize(tree); ++row) {
    if (totals[row] <= least) continue;
    kept.push_back(row);
    numbers[row] = static_cast<std::int32_t>(kept.size());
  }
  for (std::int32_t row = 0; row < std::ssize(tree); ++row) {
    std::int32_t at = row;
    while (at >= 0 && numbers[at] == 0) at = tree[at].parent;
    numbers[row] = numbers[at];
  }
  page.put(as + ".parent", kept, [&](std::int32_t row) { return numbers[tree[row].parent]; });
  return {std::move(kept), std::move(numbers)};
}

// The profile's stacks, and under each a further leaf for every way in which a thread waited there.
class Frames {
 public:
  explicit Frames(const Page& page)
      : page_(page), paths_(page.profile), tree_(page.profile.stacks) {}

  // Calls visit(sample, frame, cpu_ns, wall_ns).
  template <typename Visit>
  void each_sample(Visit visit) {
    for (Scan<SampleRow> rows(page_.reader); const SampleRow* row = rows.next();) {
      if (row->rank < 0) continue;
      // A rank that waits for a batch is held up by what its loader's workers do.
      const bool holds_rank_up = paths_[row->stack].is_fetching ||
                                 (page_.report.is_main_thread[row->track] != 0 &&
                                  !analysis::is_wrapper_waiting(page_.profile, paths_, *row));
      const std::int64_t cpu_ns = bounded(row->weight_ns);
      if (cpu_ns > 0) visit(*row, row->stack, cpu_ns, holds_rank_up ? cpu_ns : 0);
      if (holds_rank_up && row->wait_ns > 0) visit(*row, wait_leaf(*row), 0, bounded(row->wait_ns));
    }
  }

  [[nodiscard]] const Tree& tree() const { return tree_; }

  [[nodiscard]] std::string text(std::int32_t frame) const {
    if (!is_wait(frame)) return os::without_parameters(page_.profile.name_text(tree_[frame].name));
    return "[" + std::string(thread_state_at(tree_[frame].name)->phrase) + "]";
  }
  [[nodiscard]] std::string line(std::int32_t frame) const {
    return is_wait(frame) ? "" : page_.profile.line_text(frame);
  }
  [[nodiscard]] std::string role(std::int32_t frame) const {
    using Owner = analysis::CallPaths::Frame::Owner;
    if (is_wait(frame)) return "wait";
    if (paths_[frame].is_in_mpi) return "communication";
    return paths_[frame].owner == Owner::kProgram ? "own" : "library";
  }

 private:
  [[nodiscard]] bool is_wait(std::int32_t frame) const { return !page_.profile.stacks.has(frame); }

  std::int32_t wait_leaf(const SampleRow& sample) {
    const auto [entry, is_new] =
        leaves_.try_emplace(pair_key(sample.stack, sample.state), tree_.size());
    if (is_new) tree_.add({sample.state, sample.stack});
    return entry->second;
  }

  const Page& page_;
  analysis::CallPaths paths_;
  Tree tree_;  // A wait's `name` is its state.
  std::unordered_map<std::uint64_t, std::int32_t> leaves_;
};

}  // namespace

void add_flame_graph(Page& page) {
  const analysis::FoldedPhases folded(page.profile);
  Frames frames(page);
  Rows<double> by_frame(page.profile.stacks.size());
  Rows<double> by_phase(page.profile.phases.size());
  frames.each_sample([&](const SampleRow& sample, std::int32_t frame, auto cpu_ns, auto wall_ns) {
    if (frame == std::ssize(by_frame)) by_frame.add(0);
    by_frame[frame] += cpu_ns + wall_ns;
    by_phase[folded.fold(sample.phase)] += cpu_ns + wall_ns;
  });

  const Pruned stacks =
      put_pruned(page, "frames", frames.tree(), by_frame, page.most(kFrameBudget));
  page.put("frames.text", stacks.kept,
           [&](std::int32_t row) { return page.text(frames.text(row)); });
  page.put("frames.line", stacks.kept,
           [&](std::int32_t row) { return page.text(frames.line(row)); });
  page.put("frames.role", stacks.kept,
           [&](std::int32_t row) { return page.text(frames.role(row)); });

  Tree phase_tree = page.profile.phases;
  for (std::int32_t row = 0; phase_tree.has(row); ++row)
    phase_tree[row].parent = folded.parent(row);
  const Pruned phases =
      put_pruned(page, "phases", phase_tree, by_phase, page.most(kPhaseBudget - 1));
  page.put("phases.path", phases.kept, [&](std::int32_t row) { return folded.path(row); });

  RankGrid grid(page.most(kCellBudget), false);
  frames.each_sample([&](const SampleRow& sample, std::int32_t frame, auto cpu_ns, auto wall_ns) {
    const std::int32_t phase = phases.numbers[folded.fold(sample.phase)];
    grid.add(sample.rank, stacks.numbers[frame] * kPhaseBudget + phase, cpu_ns, wall_ns);
  });
  grid.write(page, "samples");
  page.put("samples.phases", kPhaseBudget);
}

}  // namespace rankscope::report::page
