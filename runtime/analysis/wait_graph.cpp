#include "runtime/analysis/wait_graph.hpp"

#include <fmt/format.h>

#include <numeric>

#include "runtime/analysis/call_paths.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kStuckNs = 1'000'000'000;

}  // namespace

WaitGraph::WaitGraph(const Profile& profile, const HostTime& host, const Replay& replay)
    : profile_(profile),
      ends_(profile.ranks.size()),
      gpu_work_(profile.ranks.size()),
      stuck_ns_(std::min(kStuckNs, profile.reader.run().wall_ns / 10)),
      everyone_(profile.ranks.size()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  read_pending(host, replay);
  add_gpu_waits();
  for (const std::int32_t rank : everyone_) {
    if (blocked(rank)) join_group(rank);
  }
}

// Python's calls have no site of their own, but a stuck thread has been sampled there.
void WaitGraph::find_missing_sites(const Samples& samples) {
  constexpr std::size_t kMostGroups = 256;
  std::vector<Ending::Blocked*> groups;
  std::vector<std::pair<std::int32_t, std::int64_t>> ranks_since;
  for (Ending::Blocked& group : groups_) {
    const std::int32_t rank = group.ranks.front();
    if (!group.site.file.empty() || !stuck(rank) || is_stuck_on_gpu(rank) ||
        groups.size() == kMostGroups)
      continue;
    groups.push_back(&group);
    ranks_since.emplace_back(rank, ends_[rank].call.posted_ns);
  }
  const std::vector<Spot> spots = samples.whereabouts(ranks_since);
  for (std::size_t index = 0; index < spots.size(); ++index) {
    if (!spots[index].file.empty())
      groups[index]->site = {spots[index].function, spots[index].file, spots[index].line};
  }
}

std::int64_t WaitGraph::blocked_ns(int rank) const {
  if (!blocked(rank) || is_undated(rank)) return 0;
  return std::max<std::int64_t>(profile_.ranks[rank].life.end_ns - ends_[rank].call.posted_ns, 0);
}

Ranks WaitGraph::stuck_ranks() const {
  Ranks ranks = everyone_;
  std::erase_if(ranks, [&](int rank) { return !stuck(rank); });
  return ranks;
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
        // Ranks that would take any sender's message are among their own targets.
        const bool is_among_many = target == path.back() && targets.size() > 1;
        if (is_among_many &&
            (path.size() < 2 || !std::ranges::binary_search(targets, path.end()[-2]))) {
          continue;
        }
        Ranks cycle(is_among_many ? path.end() - 2 : std::ranges::find(path, target), path.end());
        if (together_ns(cycle) >= stuck_ns_ || is_undated(target)) return cycle;
      }
    }
  }
  return {};
}

std::int64_t WaitGraph::together_ns(const Ranks& ranks) const {
  Interval shared{0, std::numeric_limits<std::int64_t>::max()};
  for (const std::int32_t rank : ranks) {
    shared = {std::max(shared.start_ns, ends_[rank].call.posted_ns),
              std::min(shared.end_ns, profile_.ranks[rank].life.end_ns)};
  }
  return shared.end_ns - shared.start_ns;
}

void WaitGraph::read_pending(const HostTime& host, const Replay& replay) {
  std::vector<PendingRow> polls(ends_.size());
  std::vector<PendingRow> in_io(ends_.size());
  bool has_members = false;
  for (std::int32_t process = 0; profile_.processes.has(process); ++process)
    has_members = has_members || host.takes_part(process);
  for (const PendingRow& open : read_rows<PendingRow>(profile_.reader)) {
    const std::int32_t rank = open.rank;
    if (rank < 0 || open.name < 0) continue;
    const bool is_of_world =
        open.track >= 0 ? profile_.tracks[open.track].rank >= 0 : profile_.ranks[rank].is_member;
    if (profile_.world >= 0 && !is_of_world) continue;
    const Name& name = profile_.names[open.name];
    if (name.activity == Activity::kRange) continue;
    const bool is_io = name.category == Category("io");
    // A process that was ended earlier, as before a restart, says nothing of the rank's end.
    const ProcessRow& process = profile_.processes[profile_.tracks[open.track].process];
    if ((is_io || name.is_gloo()) && process.end_ns < profile_.ranks[rank].life.end_ns - kStuckNs)
      continue;
    RankEnd& end = ends_[rank];
    const bool is_gpu_work =
        name.category == Category("kernel") || name.activity == Activity::kCopy;
    if (is_gpu_work) {
      PendingRow& oldest = gpu_work_[rank];
      if (oldest.name < 0 || open.posted_ns < oldest.posted_ns) oldest = open;
    } else if (is_io) {
      if (profile_.tracks[open.track].id == process.pid &&
          host.takes_part(profile_.tracks[open.track].process) >= has_members)
        in_io[rank] = open;
    } else if (name.mpi.leaves_request) {
      end.requests.push_back(open);
    } else if (name.mpi.role == "poll") {
      polls[rank] = open;
    } else {
      add_call(open, replay.standing(rank));
    }
  }
  for (const std::int32_t rank : everyone_) {
    const Replay::Standing& standing = replay.standing(rank);
    if (in_io[rank].name >= 0 && (!blocked(rank) || ends_[rank].is_helpers))
      ends_[rank].call = in_io[rank];
    if (standing.polling_since_ns == kNever) continue;
    PendingRow& call = ends_[rank].call = polls[rank];
    if (call.name < 0) call.name = standing.poll;
    call.posted_ns = standing.polling_since_ns;
  }
}

void WaitGraph::add_call(const PendingRow& call, const Replay::Standing& standing) {
  constexpr std::int64_t kRoundingNs = 1'000;
  const Track& thread = profile_.tracks[call.track];
  const bool went_on = standing.progress_ns > call.posted_ns + kRoundingNs;
  const bool is_helpers = call.track >= 0
                              ? thread.id != profile_.processes[thread.process].pid
                              : went_on && profile_.names[call.name].mpi.role != "other";
  // A thread that listens for a message means nothing, whatever the rest of its rank does.
  if (is_helpers && !is_collective(call) && (went_on || call.peer == kAny)) return;
  RankEnd& end = ends_[call.rank];
  if (blocked(call.rank) &&
      std::pair(!is_helpers, call.posted_ns) <= std::pair(!end.is_helpers, end.call.posted_ns)) {
    return;
  }
  end.call = call;
  end.is_helpers = is_helpers;
  if (is_helpers) end.call.posted_ns = std::max(call.posted_ns, standing.progress_ns);
}

void WaitGraph::add_gpu_waits() {
  LastCalls calls(profile_, gpu_work_);
  mismatch_ = calls.mismatch();
  for (const std::int32_t rank : everyone_) {
    RankEnd& end = ends_[rank];
    std::optional<NcclWait> wait = calls.wait_of(rank);
    // Hosts run ahead of their GPUs, so a rank that still makes calls is only slower.
    const auto is_still_calling = [&](std::int32_t other) {
      return profile_.ranks[rank].life.end_ns - calls.last_call_ns(other) < stuck_ns_;
    };
    if (wait && wait->call.finished != 0 && std::ranges::any_of(wait->ranks, is_still_calling))
      wait.reset();
    // The host may have gone on from there, into a call that waits in turn.
    if (wait && (!blocked(rank) || !wait->ranks.empty())) {
      const NcclCallRow& call = wait->call;
      end.call = {.rank = rank, .name = call.name, .comm = call.comm, .posted_ns = call.queued_ns};
      end.nccl = std::move(wait);
    } else if (!blocked(rank)) {
      end.call = gpu_work_[rank];
    }
  }
}

const Ranks& WaitGraph::members(std::int32_t comm) const {
  return comm >= 0 && !profile_.comms[comm].members.empty() ? profile_.comms[comm].members
                                                            : everyone_;
}

bool WaitGraph::is_collective(const PendingRow& open) const {
  const Name& name = profile_.names[open.name];
  const MpiRole role = name.mpi.role;
  if (role == "init" || role == "finalize") return true;
  if (name.is_gloo()) return role == "collective" && open.comm >= 0;
  // The peer of a rooted collective is its root, so the name decides.
  const bool has_one_peer = role == "send" || role == "receive" || role == "probe" ||
                            name.text == "ncclSend" || name.text == "ncclRecv";
  return open.comm >= 0 && open.tag == kNone && !has_one_peer && role != "wait" && role != "poll";
}

const Ranks& WaitGraph::absent_from(const PendingRow& collective) {
  const auto [entry, added] =
      absent_.try_emplace({collective.name, collective.comm, collective.tag});
  if (!added) return entry->second;
  const auto same = [&](const PendingRow& open) {
    // Gloo's have their numbers as tags.
    const bool is_alike = profile_.names[open.name].text == profile_.names[collective.name].text;
    return open.comm == collective.comm &&
           (open.tag == collective.tag ? is_alike
                                       : collective.tag >= 0 && open.tag > collective.tag);
  };
  for (const std::int32_t member : members(collective.comm)) {
    const RankEnd& end = ends_[member];
    if (!same(end.call) && std::none_of(end.requests.begin(), end.requests.end(), same)) {
      entry->second.push_back(member);
    }
  }
  // Only a rank's own node says what it is a member of.
  const bool lacks_members =
      collective.comm >= 0 &&
      std::ssize(members(collective.comm)) < profile_.comms[collective.comm].member_count;
  for (const std::int32_t rank : everyone_) {
    if (lacks_members && profile_.ranks[rank].node < 0) entry->second.push_back(rank);
  }
  return entry->second;
}

// Any sender would do, so a receive depends on the stuck ones only when no other is left.
const Ranks& WaitGraph::senders_on(std::int32_t comm) {
  const auto [entry, added] = senders_.try_emplace(comm);
  if (!added) return entry->second;
  std::ranges::copy_if(members(comm), std::back_inserter(entry->second),
                       [&](int sender) { return !stuck(sender); });
  if (entry->second.empty()) entry->second = members(comm);
  return entry->second;
}

void WaitGraph::add_targets(const PendingRow& open, Targets& targets) {
  if (is_collective(open)) {
    targets.lists.push_back(&absent_from(open));
  } else if (profile_.ranks.has(open.peer)) {
    targets.ranks.push_back(open.peer);
  } else if (open.peer == kAny) {
    targets.lists.push_back(&senders_on(open.comm));
  }
}

std::string WaitGraph::envelope(const PendingRow& open) const {
  std::string text = open.peer == kAny ? ", any source" : "";
  const Name& name = profile_.names[open.name];
  if (name.category == Category("io")) text += ", " + brief(name.domain);
  if (open.tag >= 0) text += fmt::format(", {} {}", name.is_gloo() ? "number" : "tag", open.tag);
  if (open.comm >= 0 && !profile_.comms[open.comm].label.empty()) {
    text += ", " + profile_.comms[open.comm].label;
  }
  return text;
}

void WaitGraph::join_group(std::int32_t rank) {
  RankEnd& end = ends_[rank];
  const Name& name = profile_.names[end.call.name];
  Targets targets;
  std::string detail = envelope(end.call);
  // A wait for one request names that request's peer itself.
  if ((name.mpi.role == "wait" || name.mpi.role == "poll") && end.call.peer == kNone) {
    for (const PendingRow& request : end.requests) add_targets(request, targets);
    if (!end.requests.empty()) {
      const PendingRow& first = end.requests.front();
      detail = ", " + profile_.names[first.name].text + envelope(first);
      if (end.requests.size() > 1) detail += fmt::format(" and {} more", end.requests.size() - 1);
    }
  }
  if (end.nccl) {
    const NcclCallRow& call = end.nccl->call;
    targets = {end.nccl->ranks};
    detail =
        fmt::format(", {}{}", call.sequence >= 0 ? fmt::format("number {}, ", call.sequence) : "",
                    describe_comm(profile_, call.comm));
  } else {
    add_targets(end.call, targets);
  }
  make_set(targets.ranks);
  make_set(targets.lists);
  detail.erase(0, 2);
  const Spot site = site_of(profile_, end.call.site);
  const auto [entry, added] = group_index_.try_emplace(
      {name.text + '\n' + detail + '\n' + line_text(site), targets}, groups_.size());
  if (added) {
    for (const Ranks* list : targets.lists)
      targets.ranks.insert(targets.ranks.end(), list->begin(), list->end());
    make_set(targets.ranks);
    groups_.push_back(
        {.waits_for = std::move(targets.ranks), .name = name.text, .detail = detail, .site = site});
  }
  end.group = entry->second;
  Ending::Blocked& group = groups_[end.group];
  group.ranks.push_back(rank);
  if (blocked_ns(rank) <= group.blocked_ns) return;
  group.blocked_ns = blocked_ns(rank);
  group.since_ns = end.call.posted_ns;
}

}  // namespace rankscope::analysis
