#include "runtime/tally/tally.hpp"

#include <algorithm>
#include <span>

#include "hdf5io/vocabulary/pytorch.hpp"
#include "runtime/spool/block.hpp"
#include "runtime/tally/hash.hpp"

namespace rankscope::tally {
namespace {

using spool::Event;
using Part = Member::Part;

constexpr std::int64_t kMaxQueuedBytes = 16 << 20;
constexpr std::size_t kMaxHeldCalls = 1 << 18, kLaunchLag = 1 << 15, kRoundsInParcel = 1024;
// One writer holds the rows of all nodes.
constexpr std::size_t kJobRows = 1 << 20, kMinNodeRows = 1 << 9, kMaxNodeRows = 1 << 16;
constexpr std::int32_t kFinalizeSequence = -1;

}  // namespace

Tally::Tally(const spool::Catalog& catalog, bool has_parent, std::int64_t from_ns)
    : catalog_(catalog),
      has_parent_(has_parent),
      from_ns_(from_ns),
      launches_(kLaunchLag),
      rounds_(has_parent,
              [this](const Member& member, const Outcome& outcome) {
                tracks_[member.track]->close(member, outcome);
              }),
      sums_(
          std::clamp(kJobRows / std::max(catalog.run.node_count, 1), kMinNodeRows, kMaxNodeRows)) {
  learn_catalog();
}

bool Tally::queue(Work work) {
  const std::int64_t bytes = std::ssize(work.bytes);
  if (bytes > 0 && queued_bytes_ + bytes > kMaxQueuedBytes) return false;
  queued_bytes_ += bytes;
  queue_.push_back(std::move(work));
  return true;
}

void Tally::add_block(std::string_view frames, std::int64_t events) {
  if (bytes_to_skip_ > 0) {
    bytes_to_skip_ -= std::ssize(frames);
  } else if (queue({Work::Kind::kBlock, std::string(frames), events})) {
    bytes_since_cut_ += std::ssize(frames);
    return;
  } else {
    // Scattered blocks would match little. Ever longer pauses soon make a hopeless tally cheap.
    bytes_to_skip_ = pause_bytes_ = std::max(2 * pause_bytes_, kMaxQueuedBytes);
  }
  missed_ += events;
}

void Tally::cut() {
  bytes_since_cut_ = 0;
  if (queue_.empty() || queue_.back().kind != Work::Kind::kCut) queue({Work::Kind::kCut});
}

void Tally::add_parcel(int link, std::string packed) {
  queue({Work::Kind::kParcel, std::move(packed), 0, link});
}

// The latest measurement, unless it was so poor that an older one is better for all its drift.
std::int64_t Tally::offset_ns() const {
  constexpr std::size_t kRecent = 8;
  constexpr std::int64_t kDriftIsOneIn = 50'000;
  const std::span bursts(catalog_.node.bursts);
  if (bursts.empty()) return 0;
  return std::ranges::min(bursts.last(std::min(bursts.size(), kRecent)), {},
                          [&](const spool::ClockBurst& burst) {
                            return burst.error_ns +
                                   (bursts.back().local_ns - burst.local_ns) / kDriftIsOneIn;
                          })
      .offset_ns;
}

void Tally::step() {
  if (!unsettled_.empty()) {
    tracks_[unsettled_.back()]->settle(kMaxHeldCalls / busy_tracks_, sums_);
    unsettled_.pop_back();
    return;
  }
  const Work work = std::move(queue_.front());
  queue_.pop_front();
  queued_bytes_ -= std::ssize(work.bytes);
  if (work.kind == Work::Kind::kBlock) {
    read_block(work);
  } else if (work.kind == Work::Kind::kParcel) {
    rounds_.receive(work.link, spool::unpack<Parcel>(work.bytes), offset_ns());
  } else {
    learn_catalog();
    add_gpu_events();
    for (std::int32_t row = 0; row < std::ssize(tracks_); ++row) {
      if (tracks_[row] && !tracks_[row]->is_settled()) unsettled_.push_back(row);
    }
    busy_tracks_ = unsettled_.size();
    has_cut_ = true;
  }
}

std::vector<std::pair<int, std::string>> Tally::take_parcels() {
  std::vector<std::pair<int, std::string>> packed;
  if (has_parent_ && catalog_.node.bursts.empty()) return packed;
  for (auto& [link, all] : rounds_.take_parcels(std::exchange(has_cut_, false), offset_ns())) {
    auto next = all.rounds.begin();
    do {
      const auto first = next;
      next += std::min<std::ptrdiff_t>(kRoundsInParcel, all.rounds.end() - next);
      packed.emplace_back(link, spool::pack(Parcel{{first, next}, std::exchange(all.joined, {})}));
    } while (next != all.rounds.end());
  }
  return packed;
}

Tally::Name Tally::describe(const NameRow& row) {
  Name name;
  const Activity activity = activity_of(row.category, row.text, row.domain);
  if (activity == Activity::kRange) name.use = Name::Use::kRange;
  if (activity == Activity::kCuda && matching::NcclLaunches::is_launch(row.text))
    name.use = Name::Use::kLaunch;
  if (activity == Activity::kNccl) {
    name.use =
        row.category == Category("nccl") ? Name::Use::kNcclCall : Name::Use::kCommunicationKernel;
    name.nccl = classify_nccl(row.text);
  }
  if (activity != Activity::kMpi) return name;
  name.use = Name::Use::kMpi;
  const MpiCall& mpi = name.mpi = row.category == Category("gloo")
                                      ? classify_gloo(row.text, row.domain)
                                      : classify_mpi(row.text);
  name.flow = mpi.role == "init" ? Flow::kNone : flow_of(row.text, mpi);
  const auto set = [&](Call::Trait trait, bool holds) { name.traits |= holds ? trait : 0; };
  set(Call::kPolls, mpi.role == "poll");
  set(Call::kCompletes, mpi.role == "poll" || mpi.role == "wait");
  set(Call::kCompletesOne, mpi.function == "Wait" || mpi.function == "Test");
  set(Call::kTransfers,
      mpi.role == "poll" || mpi.role == "wait" || mpi.role == "send" || mpi.role == "receive");
  set(Call::kProbes, mpi.function.ends_with("robe"));
  return name;
}

void Tally::learn_catalog() {
  ranks_here_.clear();
  for (const ProcessRow& process : catalog_.processes) ranks_here_.push_back(process.rank);
  std::ranges::sort(ranks_here_);
  // NCCL does not tell the members of a split how many they are.
  told_members_.resize(catalog_.comms.size());
  for (std::size_t row = 0; row < told_members_.size(); ++row) {
    const spool::Comm& comm = catalog_.comms[row];
    if (comm.member_count > 0 || told_members_[row] == comm.members.size()) continue;
    rounds_.add_comm_members(comm.id,
                             static_cast<std::int32_t>(comm.members.size() - told_members_[row]));
    told_members_[row] = comm.members.size();
  }
}

TrackCalls& Tally::track(std::int32_t row) {
  if (row >= std::ssize(tracks_)) tracks_.resize(row + 1);
  if (!tracks_[row]) tracks_[row] = std::make_unique<TrackCalls>(row, from_ns_);
  return *tracks_[row];
}

std::int32_t Tally::rank_of(std::int32_t track) const {
  return catalog_.processes[catalog_.tracks[track].process].rank;
}

bool Tally::is_wanted(const Event& event) const {
  if (event.name < 0 || (event.flags & spool::kUnfinished) != 0) return false;
  const Name& name = names_[event.name];
  switch (name.use) {
    case Name::Use::kNone:
      return false;
    case Name::Use::kMpi:
      return event.role != spool::MessageRole::kNeither || name.flow != Flow::kNone ||
             (name.traits != 0 && !(name.mpi.role == "send" && event.peer == kProcNull));
    case Name::Use::kRange:
      return (known_traits_ & Call::kPolls) != 0 && !catalog_.tracks[event.track].is_stream;
    case Name::Use::kLaunch:
      return knows_nccl_;
    default:
      return true;
  }
}

void Tally::read_block(const Work& block) {
  while (names_.size() < catalog_.names.size()) {
    names_.push_back(describe(catalog_.names[names_.size()]));
    knows_nccl_ = knows_nccl_ || names_.back().use == Name::Use::kNcclCall;
    known_traits_ |= names_.back().traits;
  }
  spool::unpack_block(block.bytes, block_, [this](const Event& event) { return is_wanted(event); });
  for (const Event& event : block_) {
    if (!is_wanted(event)) continue;
    const Name& name = names_[event.name];
    if (name.use == Name::Use::kMpi) {
      add_mpi_event(event, name);
    } else if (name.use == Name::Use::kRange) {
      track(event.track)
          .add({.start_ns = event.start_ns,
                .end_ns = event.start_ns + event.duration_ns,
                .traits = Call::kIsRange});
    } else {
      gpu_events_.push_back(event);
    }
  }
}

void Tally::add_mpi_event(const Event& event, const Name& name) {
  if (event.role != spool::MessageRole::kNeither) add_message(event, name);
  if ((event.flags & spool::kMessageOnly) != 0) return;
  if (name.flow != Flow::kNone) add_collective(event, name);
  if (name.mpi.leaves_request) return;
  // Only a poll that found something has a place in the code.
  const bool found_nothing = name.mpi.role == "poll" && (event.flags & spool::kHasSite) == 0;
  track(event.track)
      .add({event.start_ns, event.start_ns + event.duration_ns, event.duration_ns, event.name,
            event.peer, event.calls,
            static_cast<std::uint16_t>(name.traits | (found_nothing ? Call::kFoundNothing : 0))});
}

void Tally::join(Member member, const Arrivals& arrival, bool stays) {
  member.batch = track(member.track).add_member();
  member.rank = rank_of(member.track);
  member.end_ns = std::max(member.end_ns, member.start_ns);
  rounds_.add(arrival, member, stays);
}

void Tally::add_message(const Event& event, const Name& name) {
  if (event.peer < 0 || event.comm < 0) return;
  const bool sends = event.role == spool::MessageRole::kSend;
  const std::int32_t rank = rank_of(event.track);
  const std::int64_t end_ns = sends ? event.start_ns + event.duration_ns : event.received_ns;
  const bool is_buffered = name.mpi.function == "Bsend";
  join({event.start_ns, is_buffered ? event.start_ns : end_ns, event.track, event.peer, 0,
        sends ? Part::kSend : Part::kReceive, name.mpi.leaves_request && !is_buffered,
        (known_traits_ & Call::kProbes) != 0},
       {.key = hash_of(catalog_.comms[event.comm].id, sends ? rank : event.peer,
                       sends ? event.peer : rank, event.tag, event.message_index),
        .root_ns = sends ? event.start_ns : kNever,
        .expected = 2},
       std::ranges::binary_search(ranks_here_, event.peer));
}

void Tally::add_collective(const Event& event, const Name& name) {
  const bool is_last = name.mpi.role == "finalize";
  const std::int32_t comm =
      is_last ? catalog_.processes[catalog_.tracks[event.track].process].world : event.comm;
  if (comm < 0 || (event.sequence < 0 && !is_last)) return;
  const bool is_root = event.peer == rank_of(event.track);
  const Part part = name.flow == Flow::kAllToAll || (name.flow == Flow::kToRoot && is_root)
                        ? Part::kNeedsAll
                    : name.flow == Flow::kFromRoot && !is_root ? Part::kNeedsRoot
                                                               : Part::kMayNeedAll;
  join_collective({event.start_ns, event.start_ns + event.duration_ns, event.track, event.peer, 0,
                   part, name.mpi.leaves_request},
                  comm, is_last ? kFinalizeSequence : event.sequence);
}

void Tally::join_collective(const Member& member, std::int32_t row, std::int32_t sequence) {
  const spool::Comm& comm = catalog_.comms[row];
  join(member,
       {.key = hash_of(comm.id, sequence),
        .comm = comm.id,
        .root_ns = member.peer == rank_of(member.track) ? member.start_ns : kNever,
        .expected = comm.member_count},
       std::ssize(comm.members) == comm.member_count);
}

// CUPTI gives a launch long after NVTX has given its call, and a kernel later still.
void Tally::add_gpu_events() {
  std::ranges::stable_sort(gpu_events_, {}, [this](const Event& event) {
    return std::pair(names_[event.name].use, event.start_ns);
  });
  for (const Event& event : gpu_events_) {
    const Name& name = names_[event.name];
    const matching::NcclLaunches::Place place{catalog_.tracks[event.track].process, event.track,
                                              event.start_ns, event.start_ns + event.duration_ns};
    if (name.use == Name::Use::kNcclCall) {
      const bool is_transfer = name.nccl->kind == NcclRoleInfo::kTransfer;
      launches_.add_call(place, name.nccl,
                         {event.name, event.comm, is_transfer ? event.tag : event.sequence,
                          event.peer, event.bytes});
    } else if (name.use == Name::Use::kLaunch) {
      launches_.add_launch(place, event.correlation);
    } else {
      add_kernel(event);
    }
  }
  gpu_events_.clear();
}

void Tally::add_kernel(const Event& kernel) {
  const auto batch = launches_.take(kernel.correlation);
  if (batch && std::exchange(batch->is_taken, true)) return;
  const std::int64_t end_ns = kernel.start_ns + kernel.duration_ns;
  if (!batch || batch->calls[0].comm < 0 || batch->calls[0].sequence < 0) {
    missed_ += end_ns > from_ns_ ? 1 : 0;
    return;
  }
  track(kernel.track).add({kernel.start_ns, end_ns, kernel.duration_ns, kernel.name});
  const auto is_transfer = [this](const matching::NcclLaunches::Call& call) {
    return names_[call.name].nccl->kind == NcclRoleInfo::kTransfer;
  };
  if (const auto first = std::ranges::find_if_not(batch->calls, is_transfer);
      first != batch->calls.end()) {
    return join_collective({kernel.start_ns, end_ns, kernel.track}, first->comm, first->sequence);
  }

  const spool::Comm& comm = catalog_.comms[batch->calls[0].comm];
  const auto own = std::ranges::find(comm.members, catalog_.tracks[kernel.track].process,
                                     &spool::CommMember::process);
  if (own == comm.members.end() || own->comm_rank < 0) {
    ++missed_;
    return;
  }
  for (const auto& call : batch->calls) {
    if (call.peer == own->comm_rank) continue;
    const bool sends = names_[call.name].nccl == "send";
    join({kernel.start_ns, end_ns, kernel.track, kNone, 0,
          sends ? Part::kKernelSend : Part::kKernelReceive},
         {.key = hash_of(comm.id, sends ? own->comm_rank : call.peer,
                         sends ? call.peer : own->comm_rank, call.sequence),
          .expected = 2},
         std::ranges::count(comm.members, call.peer, &spool::CommMember::comm_rank) > 0);
  }
}

void Tally::publish(spool::Catalog& catalog) const {
  Sums sums = sums_;
  std::int64_t missed = missed_ + rounds_.open_after(from_ns_);
  for (const Work& work : queue_) missed += work.events;
  for (const auto& calls : tracks_) {
    if (!calls) continue;
    calls->add_held(sums);
    missed += calls->missed();
  }
  catalog.waits = sums.rows();
  for (WaitRow& row : catalog.waits) row.rank = catalog.tracks[row.track].process;
  catalog.node.waits_from_ns = from_ns_;
  catalog.node.waits_missed = missed;
}

}  // namespace rankscope::tally
