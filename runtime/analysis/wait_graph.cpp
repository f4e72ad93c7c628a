#include "runtime/analysis/wait_graph.hpp"

#include <fmt/core.h>

#include <numeric>

#include "rankscope/schema.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kStuckNs = 1'000'000'000;

}  // namespace

WaitGraph::WaitGraph(const Reader& reader, const Catalog& catalog)
    : catalog_(catalog),
      ends_(catalog.ranks.size()),
      stuck_ns_(std::min(kStuckNs, reader.run().wall_ns / 10)),
      everyone_(catalog.ranks.size()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  read_pending(reader);
  for (const std::int32_t rank : everyone_) {
    if (blocked(rank)) join_group(rank);
  }
}

std::int64_t WaitGraph::blocked_ns(int rank) const {
  if (!blocked(rank)) return 0;
  return std::max<std::int64_t>(catalog_.ranks[rank].life.end_ns - ends_[rank].call.posted_ns, 0);
}

Ranks WaitGraph::find_cycle() const {
  enum class Mark { kNew, kOnPath, kDone };
  std::vector<Mark> marks(ends_.size());
  std::vector<std::size_t> next_edge(groups_.size());
  for (const std::int32_t root : everyone_) {
    if (marks[root] != Mark::kNew || !stuck(root)) continue;
    marks[root] = Mark::kOnPath;
    for (Ranks path{root}; !path.empty();) {
      const Ranks& targets = group_of(path.back()).waits_for;
      // An edge is passed only once its target is done, as a group's ranks share their edges.
      std::size_t& edge = next_edge[ends_[path.back()].group];
      if (edge >= targets.size()) {
        marks[path.back()] = Mark::kDone;
        path.pop_back();
      } else if (const std::int32_t target = targets[edge];
                 marks[target] == Mark::kNew && stuck(target)) {
        marks[target] = Mark::kOnPath;
        path.push_back(target);
      } else {
        ++edge;
        if (marks[target] != Mark::kOnPath) continue;
        Ranks cycle(std::find(path.begin(), path.end(), target), path.end());
        if (together_ns(cycle) >= stuck_ns_) return cycle;
      }
    }
  }
  return {};
}

std::int64_t WaitGraph::together_ns(const Ranks& ranks) const {
  Interval shared{0, std::numeric_limits<std::int64_t>::max()};
  for (const std::int32_t rank : ranks) {
    shared = {std::max(shared.start_ns, ends_[rank].call.posted_ns),
              std::min(shared.end_ns, catalog_.ranks[rank].life.end_ns)};
  }
  return shared.end_ns - shared.start_ns;
}

void WaitGraph::read_pending(const Reader& reader) {
  const Table table = reader.read("pending");
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const std::int32_t rank = table.int32("rank")[row];
    const Open open{table.int32("name")[row], table.int32("peer")[row], table.int32("tag")[row],
                    table.int32("comm")[row], table.int64("posted_ns")[row]};
    if (rank < 0 || open.name < 0) continue;
    const Name& name = catalog_.names[open.name];
    if (name.kind == Category::kRange) continue;
    RankEnd& end = ends_[rank];
    if (name.role == Role::kRequest) {
      end.requests.push_back(open);
    } else if (!blocked(rank) || open.posted_ns > end.call.posted_ns) {
      // Of several threads' calls, an old one is more likely a helper's that never returns.
      end.call = open;
    }
  }
}

const Ranks& WaitGraph::members(std::int32_t comm) const {
  return comm >= 0 && !catalog_.comms[comm].members.empty() ? catalog_.comms[comm].members
                                                            : everyone_;
}

bool WaitGraph::is_collective(const Open& open) const {
  const Name& name = catalog_.names[open.name];
  if (name.role == Role::kInit || name.role == Role::kFinalize) return true;
  // The peer of a rooted collective is its root, so the name decides.
  for (const char* point_to_point : {"Send", "send", "Recv", "recv", "Probe", "probe"}) {
    if (name.text.find(point_to_point) != std::string::npos) return false;
  }
  return open.comm >= 0 && open.tag == schema::kNone && name.role != Role::kWait &&
         name.role != Role::kPoll;
}

const Ranks& WaitGraph::absent_from(const Open& collective) {
  const auto [entry, added] = absent_.try_emplace(pair_key(collective.name, collective.comm));
  if (!added) return entry->second;
  const auto same = [&](const Open& open) {
    return open.name == collective.name && open.comm == collective.comm;
  };
  for (const std::int32_t member : members(collective.comm)) {
    const RankEnd& end = ends_[member];
    if (!same(end.call) && std::none_of(end.requests.begin(), end.requests.end(), same)) {
      entry->second.push_back(member);
    }
  }
  return entry->second;
}

void WaitGraph::add_targets(std::int32_t rank, const Open& open, Ranks& targets) {
  if (is_collective(open)) {
    const Ranks& absent = absent_from(open);
    targets.insert(targets.end(), absent.begin(), absent.end());
  } else if (catalog_.is_rank(open.peer)) {
    targets.push_back(open.peer);
  } else if (open.peer == schema::kAny) {
    // Any sender would do, so it depends on the blocked ones only when no other is left.
    const Ranks& senders = members(open.comm);
    const bool all_stuck = std::all_of(senders.begin(), senders.end(),
                                       [&](int sender) { return sender == rank || stuck(sender); });
    std::copy_if(senders.begin(), senders.end(), std::back_inserter(targets),
                 [&](int sender) { return sender != rank && (all_stuck || !stuck(sender)); });
  }
}

std::string WaitGraph::envelope(const Open& open) const {
  std::string text = open.peer == schema::kAny ? ", any source" : "";
  if (open.tag >= 0) text += fmt::format(", tag {}", open.tag);
  if (open.comm >= 0 && !catalog_.comms[open.comm].label.empty()) {
    text += ", " + catalog_.comms[open.comm].label;
  }
  return text;
}

void WaitGraph::join_group(std::int32_t rank) {
  RankEnd& end = ends_[rank];
  const Name& name = catalog_.names[end.call.name];
  Ranks targets;
  std::string detail = envelope(end.call);
  // A wait for one request names that request's peer itself.
  if ((name.role == Role::kWait || name.role == Role::kPoll) && end.call.peer == schema::kNone) {
    for (const Open& request : end.requests) add_targets(rank, request, targets);
    if (!end.requests.empty()) {
      const Open& first = end.requests.front();
      detail = ", " + catalog_.names[first.name].text + envelope(first);
      if (end.requests.size() > 1) detail += fmt::format(" and {} more", end.requests.size() - 1);
    }
  }
  add_targets(rank, end.call, targets);
  std::sort(targets.begin(), targets.end());
  targets.erase(std::unique(targets.begin(), targets.end()), targets.end());
  detail.erase(0, 2);
  const auto [entry, added] =
      group_index_.try_emplace({name.text + '\n' + detail, targets}, groups_.size());
  if (added) groups_.push_back({.waits_for = targets, .name = name.text, .detail = detail});
  end.group = entry->second;
  groups_[end.group].ranks.push_back(rank);
  groups_[end.group].blocked_ns = std::max(groups_[end.group].blocked_ns, blocked_ns(rank));
}

}  // namespace rankscope::analysis
