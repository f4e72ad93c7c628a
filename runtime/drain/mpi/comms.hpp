// What a process's communicator handles stand for. Every member of a communicator derives the same
// id for it, from its parent's id and its members, without communication.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/drain/allowance.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/wire/mpi_records.hpp"

namespace rankscope::drain::mpi {

struct Request;

// The world ranks of a communicator's members.
class Group {
 public:
  // False for a run that is not within a world of `world_size`.
  [[nodiscard]] bool add(const wire::mpi::RankRun& run, int world_size);

  // Negative values, such as kAny, are kept.
  [[nodiscard]] int world_rank(int rank) const {
    if (rank >= size_ || rank < kProcNull) return kNone;
    if (rank < 0) return rank;
    const Run& run = runs_.size() == 1 ? runs_[0] : run_of(rank);
    return run.first + run.stride * (rank - run.rank);
  }

  // How many of the first members have their world rank as their rank.
  [[nodiscard]] int world_prefix() const;

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] std::uint64_t hash() const { return hash_; }

 private:
  struct Run {
    int rank, first, stride;
  };
  [[nodiscard]] const Run& run_of(int rank) const;

  std::vector<Run> runs_;
  int size_ = 0;
  std::uint64_t hash_ = 0;
};

struct Members {
  Group local;
  Group remote;  // an intercommunicator's
  Allowance<Members> allowance;
};

// The messages to and from one peer with one tag.
struct Channel {
  std::int64_t sent = 0;
  std::int64_t received = 0;
  // The receives that have no number yet, in the order they were posted.
  Request* first = nullptr;
  Request* last = nullptr;
  bool is_blocked = false;
};

class Comm : public std::enable_shared_from_this<Comm> {
 public:
  Comm(std::uint64_t id, std::shared_ptr<const Members> members, int rank);

  [[nodiscard]] int peer(int rank) const {
    return static_cast<unsigned>(rank) < world_prefix_ ? rank : peers_->world_rank(rank);
  }
  [[nodiscard]] int row() const { return row_; }  // of Catalog::comms, or kNone
  int next_sequence() { return static_cast<int>(collectives_++ & 0x7FFF'FFFF); }

  // nullptr if there is no memory for another.
  Channel* channel(int peer, int tag) {
    const std::uint64_t key =
        std::uint64_t{static_cast<std::uint32_t>(peer)} << 32 | static_cast<std::uint32_t>(tag);
    return last_channel_ != nullptr && key == last_key_ ? last_channel_ : find_channel(key);
  }

  std::deque<Request*> wildcards;  // the open receives that have one, in the order posted
  std::vector<Channel*> blocked;   // those whose first receive waits for a wildcard

 private:
  friend class Comms;
  [[gnu::noinline]] Channel* find_channel(std::uint64_t key);

  std::uint64_t id_;
  std::shared_ptr<const Members> members_;
  const Group* peers_;
  unsigned world_prefix_;
  int rank_;
  int row_ = kNone;
  std::uint32_t collectives_ = 0;
  std::uint64_t last_key_ = 0;
  Channel* last_channel_ = nullptr;
  bool is_full_ = false;
  std::unordered_map<std::uint64_t, Channel> channels_;
  std::unordered_map<std::uint64_t, std::uint64_t> children_;  // how many of each membership
  Allowance<Channel> channel_allowance_;
  Allowance<Members> allowance_;
};

class Comms {
 public:
  explicit Comms(Process& process) : process_(process) {}

  // nullptr for a handle that is not known.
  Comm* find(std::uint64_t handle) { return handle == last_handle_ ? last_ : look_up(handle); }

  // These are false for a record that makes no sense.
  [[nodiscard]] bool set_world(const wire::mpi::WorldRecord& record, std::string_view launch);
  [[nodiscard]] bool add_members(std::uint64_t handle, const wire::mpi::RankRun& run);
  [[nodiscard]] bool create(const wire::mpi::NewCommRecord& record, std::string_view function);

  [[gnu::noinline]] void note_unknown();
  void alias(const wire::mpi::NewCommRecord& record);
  void set_name(std::uint64_t handle, std::string_view name);
  void free(std::uint64_t handle, std::uint64_t start_ticks);

 private:
  struct Entry {
    std::shared_ptr<Comm> comm;
    std::uint64_t made_ticks;
  };

  [[gnu::noinline]] Comm* look_up(std::uint64_t handle);
  void put(std::uint64_t handle, std::shared_ptr<Comm> comm, std::uint64_t ticks);
  void publish(Comm& comm, std::string_view label);
  void note_cap() const;

  Process& process_;
  std::shared_ptr<Comm> world_;
  std::shared_ptr<Comm> unused_self_;
  std::unordered_map<std::uint64_t, Entry> handles_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Members>> announced_;
  std::uint64_t last_handle_ = 0;
  Comm* last_ = nullptr;
  bool noted_unknown_ = false;
};

}  // namespace rankscope::drain::mpi
