#include "runtime/analysis/last_calls.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/analysis/findings.hpp"
#include "runtime/os/format.hpp"

namespace rankscope::analysis {

LastCalls::LastCalls(const Profile& profile, const std::vector<PendingRow>& gpu_work)
    : profile_(profile),
      gpu_work_(gpu_work),
      calls_(profile.ranks.size()),
      oldest_unfinished_(profile.ranks.size()) {
  for (Scan<NcclCallRow> rows(profile.reader); const NcclCallRow* row = rows.next();) {
    if (row->rank >= 0 && row->name >= 0) calls_[row->rank].push_back(*row);
  }
  for (std::vector<NcclCallRow>& calls : calls_) {
    std::ranges::stable_sort(calls, {}, &NcclCallRow::queued_ns);
    for (const NcclCallRow& call : calls) {
      if (call.comm < 0 || (call.sequence < 0 && call.comm_peer < 0)) continue;
      Progress& its = progress_[channel_of(call)];
      its.entered = std::max(its.entered, call.sequence);
      if (finished(call) == 1) its.finished = std::max(its.finished, call.sequence);
      if (finished(call) != 0) continue;
      if (oldest_unfinished_[call.rank] == nullptr) oldest_unfinished_[call.rank] = &call;
      if (its.oldest_unfinished != nullptr) continue;
      its.oldest_unfinished = &call;
      // A flight recorder may list only what is unfinished.
      if (call.finished == 0) its.finished = std::max(its.finished, call.sequence - 1);
    }
  }
}

// 1, 0, or -1 where nothing says.
int LastCalls::finished(const NcclCallRow& call) const {
  const PendingRow& work = gpu_work_[call.rank];
  if (call.finished != kNone || work.name < 0) return call.finished;
  return call.queued_ns < work.posted_ns ? 1 : 0;
}

LastCalls::Channel LastCalls::channel_of(const NcclCallRow& call) const {
  if (call.comm_peer < 0) return {call.rank, call.comm, kNone, false};
  return {call.rank, call.comm, profile_.member(call.comm, call.comm_peer),
          profile_.names[call.name].nccl == "send"};
}

LastCalls::Progress LastCalls::progress(const Channel& channel) const {
  const auto found = progress_.find(channel);
  return found == progress_.end() ? Progress{} : found->second;
}

bool LastCalls::is_absent(std::int32_t member, const Progress& its, const NcclCallRow& call) const {
  // A rank with no calls here may have made any. One that vanished is the likely cause, though.
  if (calls_[member].empty()) return profile_.ranks[member].node < 0 && finished(call) == 0;
  return call.sequence >= 0 ? its.entered < call.sequence : its.oldest_unfinished == nullptr;
}

bool LastCalls::is_behind(std::int32_t member, const Progress& its) const {
  if (its.oldest_unfinished == nullptr) return false;
  const std::int32_t work = gpu_work_[member].name;
  return (work >= 0 && profile_.names[work].activity != Activity::kNccl) ||
         its.oldest_unfinished->comm != oldest_unfinished_[member]->comm;
}

std::optional<NcclWait> LastCalls::wait_in_collective(const NcclCallRow& call) const {
  using enum NcclWait::Why;
  const bool needs_all = profile_.names[call.name].nccl->kind == NcclRoleInfo::kCollective;
  NcclWait absent{call, kAbsent};
  NcclWait behind{call, kBehind};
  bool another_finished = false;
  for (const std::int32_t member : profile_.comms[call.comm].members) {
    const Progress its = progress({member, call.comm, kNone, false});
    if (is_absent(member, its, call)) {
      absent.ranks.push_back(member);
    } else if (its.finished >= call.sequence) {
      another_finished = true;
    } else if (is_behind(member, its) || (its.oldest_unfinished != nullptr &&
                                          its.oldest_unfinished->sequence < call.sequence)) {
      behind.ranks.push_back(member);
    }
  }
  if (!absent.ranks.empty() && (needs_all || finished(call) != 1)) return absent;
  if (finished(call) != 0) return std::nullopt;
  if (another_finished && needs_all) return NcclWait{call, kAlone};
  return behind.ranks.empty() ? NcclWait{call, kAllEntered} : behind;
}

std::optional<NcclWait> LastCalls::wait_in_transfer(const NcclCallRow& call) const {
  const auto [rank, comm, peer, sends] = channel_of(call);
  if (peer < 0 || peer == rank || finished(call) == 1) return std::nullopt;
  const Progress its = progress({peer, comm, rank, !sends});
  if (is_absent(peer, its, call)) return NcclWait{call, NcclWait::Why::kAbsent, {peer}};
  if (finished(call) == 0 && is_behind(peer, its))
    return NcclWait{call, NcclWait::Why::kBehind, {peer}};
  return std::nullopt;
}

std::optional<NcclWait> LastCalls::wait_of(std::int32_t rank) {
  const PendingRow& work = gpu_work_[rank];
  // Its calls are then queued behind work that needs no other rank.
  if (work.name >= 0 && profile_.names[work.name].activity != Activity::kNccl) return std::nullopt;
  for (const NcclCallRow& call : calls_[rank]) {
    if (call.comm < 0 || call.finished == 1) continue;
    std::optional<NcclWait> wait;
    if (call.comm_peer >= 0) {
      wait = wait_in_transfer(call);
    } else if (call.sequence >= 0) {
      const auto [known, is_new] =
          collective_waits_.try_emplace({call.comm, call.sequence, call.name, finished(call)});
      if (is_new) known->second = wait_in_collective(call);
      wait = known->second;
    }
    if (!wait) continue;
    wait->call = call;
    std::erase(wait->ranks, rank);
    return wait;
  }
  return std::nullopt;
}

std::int64_t LastCalls::last_call_ns(std::int32_t rank) const {
  return calls_[rank].empty() ? 0 : calls_[rank].back().queued_ns;
}

std::optional<Finding> LastCalls::mismatch() const {
  const auto is_comparable = [&](const NcclCallRow& call) {
    const NcclRole role = profile_.names[call.name].nccl;
    return call.comm >= 0 && call.sequence >= 0 && role->is_collective() && role != "coalesced";
  };
  const auto agree = [&](const NcclCallRow& a, const NcclCallRow& b) {
    return profile_.names[a.name].nccl == profile_.names[b.name].nccl &&
           (a.bytes == b.bytes || a.bytes < 0 || b.bytes < 0);
  };
  std::unordered_map<std::uint64_t, const NcclCallRow*> firsts;
  const NcclCallRow* earliest = nullptr;
  for (const std::vector<NcclCallRow>& calls : calls_) {
    for (const NcclCallRow& call : calls) {
      if (!is_comparable(call)) continue;
      const NcclCallRow& first =
          *firsts.try_emplace(pair_key(call.comm, call.sequence), &call).first->second;
      if (!agree(first, call) && (earliest == nullptr || call.queued_ns < earliest->queued_ns))
        earliest = &call;
    }
  }
  if (earliest == nullptr) return std::nullopt;

  using Side = std::pair<const NcclCallRow*, std::vector<std::int32_t>>;
  std::vector<Side> sides;
  for (const std::vector<NcclCallRow>& calls : calls_) {
    const auto call = std::ranges::find_if(calls, [&](const NcclCallRow& it) {
      return is_comparable(it) && it.comm == earliest->comm && it.sequence == earliest->sequence;
    });
    if (call == calls.end()) continue;
    auto side =
        std::ranges::find_if(sides, [&](const Side& it) { return agree(*it.first, *call); });
    if (side == sides.end()) side = sides.insert(side, {&*call, {}});
    side->second.push_back(call->rank);
  }
  if (sides.size() < 2) return std::nullopt;  // one process's GPUs, which are not told apart
  std::ranges::stable_sort(sides, {}, [](const Side& side) { return side.second.size(); });
  const auto phrase = [&](const Side& side) {
    const NcclCallRow& call = *side.first;
    return fmt::format("{} called {}{}", os::format_ranks(side.second),
                       brief(profile_.name_text(call.name)),
                       call.bytes >= 0 ? " with " + os::counted(call.bytes, "byte") : "");
  };
  Finding finding{.kind = "mismatch", .name = profile_.name_text(sides.back().first->name)};
  finding.text = fmt::format("Ranks disagree on collective {} of {}: {}, but {}.",
                             earliest->sequence, describe_comm(profile_, earliest->comm),
                             phrase(sides.front()), phrase(sides.back()));
  finding.evidence = {"NCCL does not check this: it hangs, or gives wrong data."};
  // With no majority, any of them may be the one that is wrong.
  if (sides.back().second.size() > sides[sides.size() - 2].second.size()) sides.pop_back();
  for (const Side& side : sides)
    finding.ranks.insert(finding.ranks.end(), side.second.begin(), side.second.end());
  std::ranges::sort(finding.ranks);
  return finding;
}

std::string describe_comm(const Profile& profile, std::int32_t comm) {
  const std::string& label = profile.comms[comm].label;
  return label == "NCCL" ? fmt::format("NCCL communicator {}", comm) : brief(label);
}

std::string describe_call(const Profile& profile, const NcclCallRow& call) {
  const std::string name = brief(profile.name_text(call.name));
  if (call.comm_peer < 0)
    return fmt::format("collective {} ({}) of {}", call.sequence, name,
                       describe_comm(profile, call.comm));
  return fmt::format("{}{} of {}", name,
                     call.sequence >= 0 ? fmt::format(" {}", call.sequence) : "",
                     describe_comm(profile, call.comm));
}

}  // namespace rankscope::analysis
