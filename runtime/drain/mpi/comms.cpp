#include "runtime/drain/mpi/comms.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "runtime/os/text.hpp"

namespace rankscope::drain::mpi {
namespace {

constexpr int kMaxMembers = 1 << 24;
constexpr std::size_t kMaxHandles = 65'536;
constexpr std::size_t kMaxAnnounced = 1024;  // one for each thread that is making a communicator
constexpr std::size_t kMapNodeBytes = 48;

// SplitMix64's finaliser. Ids must agree between nodes, which std::hash does not promise.
std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t bits = (seed + 0x9e3779b97f4a7c15) * 0xff51afd7ed558ccd + value;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

std::shared_ptr<Members> consecutive(int first, int count, int world_size) {
  auto members = std::make_shared<Members>();
  return members->local.add({first, 1, count}, world_size) ? members : nullptr;
}

}  // namespace

bool Group::add(const wire::mpi::RankRun& run, int world_size) {
  if (run.count <= 0 || run.count > kMaxMembers - size_) return false;
  const std::int64_t last = run.first + std::int64_t{run.stride} * (run.count - 1);
  for (const std::int64_t rank : {std::int64_t{run.first}, last}) {
    if (rank < kNone || rank >= world_size) return false;
  }
  runs_.push_back({size_, run.first, run.stride});
  size_ += run.count;
  hash_ = mix(mix(mix(hash_, run.first), last), run.count);
  return true;
}

int Group::world_prefix() const {
  if (runs_.empty() || runs_[0].first != 0 || runs_[0].stride != 1) return 0;
  return runs_.size() == 1 ? size_ : runs_[1].rank;
}

const Group::Run& Group::run_of(int rank) const {
  return *(std::ranges::upper_bound(runs_, rank, {}, &Run::rank) - 1);
}

Comm::Comm(std::uint64_t id, std::shared_ptr<const Members> members, int rank)
    : id_(id),
      members_(std::move(members)),
      peers_(members_->remote.size() != 0 ? &members_->remote : &members_->local),
      world_prefix_(peers_->world_prefix()),
      rank_(rank) {}

Channel* Comm::find_channel(std::uint64_t key) {
  constexpr std::size_t kAlwaysAllowed = 64;
  auto found = channels_.find(key);
  if (found == channels_.end()) {
    // For good: a channel that missed a message would give wrong numbers if it began later.
    is_full_ = is_full_ || (channels_.size() >= kAlwaysAllowed &&
                            !channel_allowance_.take(sizeof(Channel) + kMapNodeBytes));
    if (is_full_) return nullptr;
    found = channels_.try_emplace(key).first;
  }
  last_key_ = key;
  last_channel_ = &found->second;
  return last_channel_;
}

Comm* Comms::look_up(std::uint64_t handle) {
  if (handle == 0) return nullptr;
  const auto found = handles_.find(handle);
  last_handle_ = handle;
  last_ = found != handles_.end() ? found->second.comm.get() : nullptr;
  if (last_ != nullptr && last_ == unused_self_.get()) {
    publish(*last_, "MPI_COMM_SELF");
    unused_self_.reset();
  }
  return last_;
}

void Comms::put(std::uint64_t handle, std::shared_ptr<Comm> comm, std::uint64_t ticks) {
  last_handle_ = 0;
  last_ = nullptr;
  handles_.erase(handle);
  if (comm == nullptr) return;
  if (handles_.size() >= kMaxHandles) return note_cap();
  handles_[handle] = {std::move(comm), ticks};
}

void Comms::note_cap() const {
  process_.note("mpi-comm-cap",
                "too many communicators were open at once: calls on some have no peer");
}

void Comms::note_unknown() {
  if (std::exchange(noted_unknown_, true)) return;
  process_.note("mpi-comm-unknown",
                "some MPI calls have no peer: their communicator came from a call that is not "
                "recorded, or from a session without MPI_Init");
}

// An intercommunicator lists both groups, the one with the lower first member first.
void Comms::publish(Comm& comm, std::string_view label) {
  const Group& local = comm.members_->local;
  const Group& remote = comm.members_->remote;
  const int remote_size = remote.world_rank(0) >= 0 ? remote.size() : 0;
  comm.row_ = process_.recording().comm(comm.id_, label, local.size() + remote_size);
  const int offset = remote.world_rank(0) < local.world_rank(0) ? remote_size : 0;
  process_.join_comm(comm.row_, offset + comm.rank_);
}

bool Comms::set_world(const wire::mpi::WorldRecord& record, std::string_view launch) {
  if (world_ != nullptr || record.rank < 0 || record.rank >= record.size) return false;
  const auto everyone = consecutive(0, record.size, record.size);
  if (everyone == nullptr) return false;
  process_.set_world({record.rank, record.size});

  // A step may launch several times. Where launches have no names, their order tells them apart.
  std::uint64_t id = mix(0, record.size);
  for (const unsigned char letter : launch) id = mix(id, letter);
  constexpr std::string_view kLabel = "MPI_COMM_WORLD";
  const auto has_this_rank = [&](int row) {
    if (row == kNone) return false;
    const auto& members = process_.recording().catalog().comms[row].members;
    return std::ranges::count(members, record.rank, &spool::CommMember::comm_rank) != 0;
  };
  while (has_this_rank(process_.recording().comm(id, kLabel, record.size))) id = mix(id, 0);

  world_ = std::make_shared<Comm>(id, everyone, record.rank);
  publish(*world_, kLabel);
  if (!process_.is_shared()) process_.row().world = world_->row();
  put(record.world, world_, 0);
  unused_self_ =
      std::make_shared<Comm>(mix(~id, record.rank), consecutive(record.rank, 1, record.size), 0);
  put(record.self, unused_self_, 0);
  return true;
}

bool Comms::add_members(std::uint64_t handle, const wire::mpi::RankRun& run) {
  if (announced_.size() > kMaxAnnounced) announced_.clear();
  auto [entry, is_new] = announced_.try_emplace(handle);
  if (is_new) entry->second = std::make_shared<Members>();
  std::shared_ptr<Members>& members = entry->second;
  if (members == nullptr) return true;
  if (!members->allowance.take(2 * sizeof(run))) {
    members = nullptr;
    note_cap();
    return true;
  }
  return (run.is_remote != 0 ? members->remote : members->local).add(run, process_.world().size);
}

bool Comms::create(const wire::mpi::NewCommRecord& record, std::string_view function) {
  Comm* parent = record.parent != 0 ? find(record.parent) : world_.get();
  const auto announced = announced_.extract(record.handle);
  std::shared_ptr<const Members> members = announced.empty() ? nullptr : announced.mapped();
  int rank = record.rank;
  if ((record.header.flags & wire::mpi::kDuplicate) != 0 && parent != nullptr) {
    members = parent->members_;
    rank = parent->rank_;
  }
  if (members != nullptr && (rank < 0 || rank >= members->local.size())) return false;

  std::shared_ptr<Comm> comm;
  if (parent != nullptr && members != nullptr) {
    // The sum is the same from both sides of an intercommunicator.
    const std::uint64_t kind = mix(mix(members->local.hash() + members->remote.hash(), record.tag),
                                   record.parent == 0 ? 1 : 0);
    if (parent->children_.contains(kind) || parent->allowance_.take(kMapNodeBytes)) {
      comm = std::make_shared<Comm>(mix(mix(parent->id_, kind), parent->children_[kind]++),
                                    std::move(members), rank);
    }
    if (comm == nullptr || !comm->allowance_.take(sizeof(Comm))) {
      comm = nullptr;
      note_cap();
    }
  }
  if (comm != nullptr) {
    std::array<char, 8> suffix{};
    std::snprintf(suffix.data(), suffix.size(), " %04x", static_cast<unsigned>(comm->id_ >> 48));
    publish(*comm, std::string(function) + suffix.data());
  }
  put(record.handle, std::move(comm), record.header.ticks);
  return true;
}

void Comms::alias(const wire::mpi::NewCommRecord& record) {
  Comm* parent = find(record.parent);
  put(record.handle, parent != nullptr ? parent->shared_from_this() : nullptr, record.header.ticks);
}

void Comms::set_name(std::uint64_t handle, std::string_view name) {
  constexpr std::size_t kLongestName = 128;
  const Comm* comm = find(handle);
  if (comm == nullptr || comm->row() == kNone || name.empty()) return;
  process_.recording().catalog().comms[comm->row()].label =
      os::valid_utf8(name.substr(0, kLongestName));
}

void Comms::free(std::uint64_t handle, std::uint64_t start_ticks) {
  // Another thread may have been given the same handle before this call's record was written.
  const auto found = handles_.find(handle);
  if (found != handles_.end() && found->second.made_ticks <= start_ticks) put(handle, nullptr, 0);
}

}  // namespace rankscope::drain::mpi
