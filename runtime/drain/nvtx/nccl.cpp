#include "runtime/drain/nvtx/nccl.hpp"

#include <algorithm>

namespace rankscope::drain {
namespace {

constexpr int kMaxLocalRanks = 128;
constexpr int kMaxMembers = 1 << 24;
constexpr std::size_t kMaxUnnamedSetUps = 1024;
constexpr std::size_t kMaxNcclChannels = 65'536;
// A host can queue about a thousand launches ahead of its GPU.
constexpr std::size_t kMaxRecentCalls = 1024;
// One writer holds the rows of all nodes.
constexpr std::size_t kJobCallRows = 1 << 20, kMinNodeCallRows = 1 << 10;
constexpr std::size_t kMaxNodeCallRows = 1 << 18, kRecentCallsInNodeRows = 32;

}  // namespace

NcclCalls::NcclCalls(Process& process)
    : process_(process),
      node_rows_(
          std::clamp(kJobCallRows / std::max(process.recording().catalog().run.node_count, 1),
                     kMinNodeCallRows, kMaxNodeCallRows)) {}

NcclRole NcclCalls::role_of(const spool::Event& call) {
  if (const auto known = roles_.find(call.name); known != roles_.end()) return known->second;
  const NcclRole role = classify_nccl(process_.recording().catalog().names[call.name].text);
  return roles_.emplace(call.name, role).first->second;
}

void NcclCalls::describe(const wire::NvtxDetails& details, spool::Event& call) {
  if (details.bytes >= 0) call.bytes = details.bytes;
  const NcclRole role = role_of(call);
  // A split and a shrink give the parent's size and rank.
  const bool is_derived = role == "commsplit" || role == "commshrink";
  Place place{.size =
                  std::clamp(std::max(details.comm_size, details.local_devices), 0, kMaxMembers)};
  if (details.comm_rank >= 0 && details.comm_rank < place.size) place.rank = details.comm_rank;
  if (is_derived) place = {.key = details.split_key, .parent_rank = place.rank};

  // A set-up that does not block returns before the id is known, and a shrink gives the parent's.
  if ((details.comm == 0 || role == "commshrink") && place != Place{}) {
    if (unnamed_set_ups_.size() < kMaxUnnamedSetUps) unnamed_set_ups_.push_back(place);
    return;
  }
  if (details.comm == 0) return;  // A null communicator, or NCCL before 2.25.
  call.comm = process_.recording().comm(details.comm, "NCCL", 0);
  if (call.comm == kNone) return;

  if (!comms_.contains(call.comm)) {
    // This row tells a member that made no operation from one of which nothing is known.
    channels_[{call.comm, kNone, false}].newest = {
        .name = call.name, .comm = call.comm, .queued_ns = call.start_ns};
    if (place == Place{}) place = take_unnamed_set_up();
  }
  join(call.comm, place);
  for (int rank = 0; rank < std::min(details.local_devices, kMaxLocalRanks); ++rank)
    join(call.comm, {.rank = rank});
  if (const int peer = std::max(details.peer, details.root); peer >= 0) {
    call.peer = peer;
    call.flags |= spool::kPeerInComm;
  }
  if (details.bytes >= 0 && (details.peer < 0 || role->kind == NcclRoleInfo::kTransfer))
    number(role, call);
}

// A communicator that appears from nowhere is one of them. If they differ, nothing says which.
NcclCalls::Place NcclCalls::take_unnamed_set_up() {
  if (unnamed_set_ups_.empty()) return {};
  if (std::ranges::count(unnamed_set_ups_, unnamed_set_ups_[0]) != std::ssize(unnamed_set_ups_))
    std::ranges::fill(unnamed_set_ups_, Place{});
  const Place place = unnamed_set_ups_.back();
  unnamed_set_ups_.pop_back();
  return place;
}

void NcclCalls::join(int row, const Place& place) {
  spool::Comm& stored = process_.recording().catalog().comms[row];
  stored.member_count = std::max(stored.member_count, place.size);
  Comm& comm = comms_[row];
  if (place.rank == kNone) {
    if (!comm.local_ranks.empty() || comm.unnumbered_member != kNone) return;
    comm.unnumbered_member = static_cast<int>(stored.members.size());
    stored.members.push_back({kNone, process_.index(), place.key, place.parent_rank});
    ++process_.recording().sizes().comm_members;
  } else if (comm.local_ranks.size() < kMaxLocalRanks &&
             comm.local_ranks.insert(place.rank).second) {
    if (comm.unnumbered_member == kNone) return process_.join_comm(row, place.rank);
    stored.members[std::exchange(comm.unnumbered_member, kNone)].comm_rank = place.rank;
  }
}

void NcclCalls::number(NcclRole role, spool::Event& call) {
  const bool is_transfer = role->kind == NcclRoleInfo::kTransfer;
  const auto gpus = std::max<std::int64_t>(std::ssize(comms_[call.comm].local_ranks), 1);
  // Nothing says which of a process's GPUs makes a transfer, and lost calls shift every number.
  if ((is_transfer && (gpus > 1 || call.peer < 0)) || process_.has_gap()) return;
  const std::tuple key{call.comm, is_transfer ? call.peer : kNone, role == "send"};
  if (channels_.size() >= kMaxNcclChannels && !channels_.contains(key))
    return process_.recording().note_cap("peers of a process in NCCL", kMaxNcclChannels);
  Channel& channel = channels_[key];
  const auto sequence = static_cast<std::int32_t>(channel.calls++ / gpus & INT32_MAX);
  (is_transfer ? call.tag : call.sequence) = sequence;
  channel.newest = {.name = call.name,
                    .comm = call.comm,
                    .sequence = sequence,
                    .comm_peer = std::get<1>(key),
                    .bytes = call.bytes,
                    .queued_ns = call.start_ns};
  if (recent_.size() >= std::min(kMaxRecentCalls, node_rows_ / kRecentCallsInNodeRows))
    recent_.pop_front();
  recent_.push_back(channel.newest);
  ++calls_;
  if (Group& group = groups_[call.track]; group.depth == 0) group.first_call = calls_ - 1;
}

void NcclCalls::returned(const spool::Event& call) {
  const NcclRole role = role_of(call);
  const bool ends_group = role == "groupend" || role == "groupsimulateend";
  if (role != "groupstart" && !ends_group && call.sequence == kNone && call.tag == kNone) return;
  Group& group = groups_[call.track];
  if (role == "groupstart" && group.depth++ == 0) group.first_call = calls_;
  if (ends_group) group.depth = std::max(group.depth - 1, 0);
  if (group.depth > 0) return;
  // A call that never returned has waited since it began.
  if ((call.flags & spool::kUnfinished) == 0)
    set_queued(group.first_call, call.start_ns + call.duration_ns);
  groups_.erase(call.track);
}

void NcclCalls::set_queued(std::int64_t first_call, std::int64_t time_ns) {
  const std::int64_t count = std::min(calls_ - first_call, std::ssize(recent_));
  for (auto call = recent_.end() - count; call != recent_.end(); ++call) call->queued_ns = time_ns;
}

void NcclCalls::finish() {
  if (process_.has_gap() || channels_.size() >= kMaxNcclChannels) return;
  for (const NcclCallRow& call : recent_) {
    const bool sends = call.comm_peer >= 0 && roles_.at(call.name) == "send";
    channels_.erase({call.comm, call.comm_peer, sends});
  }
  for (const auto& [key, channel] : channels_) recent_.push_front(channel.newest);
  std::vector<NcclCallRow>& rows = process_.recording().catalog().nccl_calls;
  if (rows.size() + recent_.size() > node_rows_)
    return process_.recording().note_cap("last calls of NCCL", node_rows_);
  for (NcclCallRow& call : recent_) {
    call.rank = process_.index();
    rows.push_back(call);
  }
}

}  // namespace rankscope::drain
