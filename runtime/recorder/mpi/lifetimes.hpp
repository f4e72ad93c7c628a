// Recipes for the calls that make and end things: MPI itself, communicators, windows and files.
#pragma once

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "runtime/recorder/mpi/transfers.hpp"

namespace rankscope::recorder::mpi::RANKSCOPE_ABI {

// False outside MPI_Init and MPI_Finalize, where sessions work but MPI_COMM_WORLD must not be
// touched.
inline bool has_world = false;

inline void record_world(const Call& call) {
  // A serial stand-in may be linked ahead of a real MPI, which then knows none of its handles.
  int is_initialized = 0;
  library.Initialized(&is_initialized);
  if (is_initialized == 0) return withdraw_backend();

  has_world = true;
  const Version version;
  const char* launch = launch_name();
  char text[512];
  const int length = std::snprintf(text, sizeof(text), "%.250s%c%.250s",
                                   launch != nullptr ? launch : "", 0, version.text().data());
  current_thread.append(WorldRecord{call.header(kWorld), raw(MPI_COMM_WORLD), raw(MPI_COMM_SELF),
                                    own_rank(MPI_COMM_WORLD), local_size(MPI_COMM_WORLD)},
                        std::string_view(text, length));
}

RANKSCOPE_RECIPE int init(Call& call, auto forward) {
  return timed(call, forward, {}, [&] {
    record_world(call);
    call.record(kPlain, {});
  });
}

RANKSCOPE_RECIPE int finalize(Call& call, auto forward) {
  has_world = false;
  return plain(call, forward, on(MPI_COMM_WORLD));
}

RANKSCOPE_RECIPE int pcontrol(Call& call, auto forward, int level) {
  if (level != 0) mark(kPcontrol, level);
  if (const auto listener = gpu_listener.pcontrol_started.load(); level != 0 && listener != nullptr)
    listener();
  const int result = plain(call, forward, {});
  if (level == 0) mark(kPcontrol, level);
  return result;
}

// Writes a group's members, as runs of world ranks.
class MemberWriter {
 public:
  MemberWriter(const Call& call, MPI_Comm comm, bool is_remote)
      : record_{call.header(kMembers), call.start_ticks(), raw(comm)}, is_remote_(is_remote) {}

  void write(MPI_Group group, MPI_Group world) {
    const int size = ask(library.Group_size, group);
    for (int rank = 0; rank < size;) {
      const int followers = extend_run(group, world, rank, size - rank);
      if (followers == 0) {
        int world_rank = MPI_UNDEFINED;
        library.Group_translate_ranks(group, 1, &rank, world, &world_rank);
        add(std::max(world_rank, kNone));
      }
      rank += std::max(followers, 1);
    }
    flush();
  }

 private:
  static constexpr int kBatch = 256;

  // Open MPI translates a rank by searching the whole target group, which for every member of a
  // large communicator takes seconds. So guess that the last run goes on, and search only the
  // guess.
  int extend_run(MPI_Group group, MPI_Group world, int first_rank, int most) {
    if (run_count_ == 0 || runs_[run_count_ - 1].stride == 0) return 0;
    RankRun& run = runs_[run_count_ - 1];
    const int world_size = ask(library.Group_size, world);
    int guesses[kBatch];
    int count = 0;
    for (; count < std::min({most, run.count, kBatch}); ++count) {
      const std::int64_t guess = run.first + std::int64_t{run.stride} * (run.count + count);
      if (guess < 0 || guess >= world_size) break;
      guesses[count] = static_cast<int>(guess);
    }
    MPI_Group guessed{};
    if (count == 0 || library.Group_incl(world, count, guesses, &guessed) != MPI_SUCCESS) return 0;
    int ranks[kBatch];
    int places[kBatch];
    std::iota(ranks, ranks + count, first_rank);
    library.Group_translate_ranks(group, count, ranks, guessed, places);
    library.Group_free(&guessed);
    int right = 0;
    while (right < count && places[right] == right) ++right;
    run.count += right;
    return right;
  }

  void add(std::int32_t rank) {
    if (run_count_ != 0) {
      RankRun& run = runs_[run_count_ - 1];
      if (run.count == 1) run.stride = rank - run.first;
      if (rank == run.first + std::int64_t{run.stride} * run.count) {
        ++run.count;
        return;
      }
    }
    if (run_count_ == kBatch) flush();
    runs_[run_count_++] = {rank, 0, 1, is_remote_ ? 1 : 0};
  }

  void flush() {
    current_thread.append(record_, std::string_view(reinterpret_cast<const char*>(runs_),
                                                    run_count_ * sizeof(RankRun)));
    run_count_ = 0;
  }

  HandleRecord record_;
  bool is_remote_;
  int run_count_ = 0;
  RankRun runs_[kBatch];
};

inline void record_comm(const Call& call, MPI_Comm comm, std::uint64_t parent, int tag = 0) {
  if (comm == MPI_COMM_NULL || !has_world) return;
  MPI_Group world{};
  if (library.Comm_group(MPI_COMM_WORLD, &world) != MPI_SUCCESS) return;
  for (const bool is_remote : {false, true}) {
    if (is_remote && !is_inter(comm)) break;
    MPI_Group group{};
    if ((is_remote ? library.Comm_remote_group : library.Comm_group)(comm, &group) == MPI_SUCCESS) {
      MemberWriter(call, comm, is_remote).write(group, world);
      library.Group_free(&group);
    }
  }
  library.Group_free(&world);
  current_thread.append(
      NewCommRecord{call.header(kNewComm), raw(comm), parent, own_rank(comm), tag});
}

// The copy may not be ready for use yet, so nothing is asked of it.
RANKSCOPE_RECIPE int duplicate(Call& call, auto forward, MPI_Comm comm, const MPI_Comm* made,
                               auto end) {
  return timed(call, forward, on(comm), [&] {
    record(call, kCollective, on(comm), kNone, end);
    current_thread.append(NewCommRecord{call.header(kNewComm, kDuplicate), raw(*made), raw(comm)});
  });
}

RANKSCOPE_RECIPE int derive(Call& call, auto forward, MPI_Comm comm, const MPI_Comm* made) {
  return timed(call, forward, on(comm), [&] {
    call.record(kCollective, on(comm));
    record_comm(call, *made, raw(comm));
  });
}

// Only the new members take part.
RANKSCOPE_RECIPE int derive_subgroup(Call& call, auto forward, MPI_Comm comm, int tag,
                                     const MPI_Comm* made) {
  return timed(call, forward, {}, [&] {
    call.record(kPlain, on(comm));
    record_comm(call, *made, raw(comm), tag);
  });
}

// The new members need not have had a communicator in common.
RANKSCOPE_RECIPE int connect(Call& call, auto forward, MPI_Comm comm, const MPI_Comm* made) {
  return timed(call, forward, on(comm), [&] {
    call.record(kCollective, on(comm));
    record_comm(call, *made, 0);
  });
}

RANKSCOPE_RECIPE int open_on(Call& call, auto forward, MPI_Comm comm, const auto* made) {
  return timed(call, forward, on(comm), [&] {
    call.record(kCollective, on(comm));
    current_thread.append(NewCommRecord{call.header(kAlias), raw(*made), raw(comm)});
  });
}

RANKSCOPE_RECIPE int name_comm(Call& call, auto forward, MPI_Comm comm, const char* name) {
  return timed(call, forward, on(comm), [&] {
    call.record(kPlain, on(comm));
    current_thread.append(HandleRecord{call.header(kCommName), call.start_ticks(), raw(comm)},
                          std::string_view(name, strnlen(name, MPI_MAX_OBJECT_NAME)));
  });
}

RANKSCOPE_RECIPE int free_handle(Call& call, auto forward, const auto* handle) {
  const Envelope envelope = handle != nullptr ? on(*handle) : Envelope{};
  return timed(call, forward, envelope, [&] {
    call.record(kPlain, envelope);
    current_thread.append(
        HandleRecord{call.header(kFreeHandle), call.start_ticks(), envelope.comm});
  });
}

// These two run before every such call, also one that is made inside another.

inline void before_abort(int code) { mark(kAbort, code); }

inline void before_type_free(const MPI_Datatype* type) {
  if (type == nullptr || this_thread() == nullptr) return;
  freed_types.add(*type);
}

}  // namespace rankscope::recorder::mpi::RANKSCOPE_ABI
