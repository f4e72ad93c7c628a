// The terms of calls.txt's BYTES column. They are evaluated only after the call has succeeded.
#pragma once

#include <atomic>
#include <iterator>

#include "runtime/recorder/mpi/abi.hpp"

namespace rankscope::recorder::mpi::RANKSCOPE_ABI {

// One thread may free a datatype while another's call is using it, and it is then gone by the time
// that call returns. So the latest frees are remembered.
class FreedTypes {
 public:
  void add(MPI_Datatype type) {
    Entry& entry = entries_[count_.fetch_add(1) % std::size(entries_)];
    const std::uint64_t now = now_ticks();
    entry.type.store(raw(type));
    entry.ticks.store(now);
    for (std::uint64_t seen = 0; seen < now && !latest_ticks_.compare_exchange_weak(seen, now);) {
    }
  }

  [[gnu::always_inline]] bool may_hold(MPI_Datatype type, std::uint64_t since_ticks) const {
    return latest_ticks_.load(std::memory_order_relaxed) > since_ticks && search(type, since_ticks);
  }

 private:
  struct Entry {
    std::atomic<std::uint64_t> type, ticks;
  };

  [[gnu::cold]] bool search(MPI_Datatype type, std::uint64_t since_ticks) const {
    bool reaches_back = false;
    for (const Entry& entry : entries_) {
      const bool is_earlier = entry.ticks.load() <= since_ticks;
      if (!is_earlier && entry.type.load() == raw(type)) return true;
      reaches_back = reaches_back || is_earlier;
    }
    return !reaches_back;
  }

  std::atomic<std::uint64_t> latest_ticks_, count_;
  Entry entries_[2048];
};
inline constinit FreedTypes freed_types{};

[[gnu::noinline]] inline std::int64_t size(std::int64_t count, MPI_Datatype type) {
  if (count <= 0 || type == MPI_DATATYPE_NULL || raw(type) == 0) return 0;
  if (!current_thread.attached()) return 0;  // in a child that was forked during the call
  if (freed_types.may_hold(type, thread_state().start_ticks)) return 0;
  MPI_Count each = 0;
  library.Type_size_x(type, &each);
  return count * each;
}

template <typename Count>
std::int64_t size(const Count* counts, int length, MPI_Datatype type) {
  std::int64_t total = 0;
  for (int index = 0; index < length; ++index) total += counts[index];
  return size(total, type);
}

template <typename Count>
std::int64_t size(const Count* counts, int length, const MPI_Datatype* types) {
  std::int64_t total = 0;
  for (int index = 0; index < length; ++index) total += size(counts[index], types[index]);
  return total;
}

inline bool in_place(const void* buffer) { return buffer == MPI_IN_PLACE; }

template <typename Handle>
int ask(int (*query)(Handle, int*), Handle handle) {
  int answer = 0;
  query(handle, &answer);
  return answer;
}

inline int own_rank(MPI_Comm comm) { return ask(library.Comm_rank, comm); }
inline int local_size(MPI_Comm comm) { return ask(library.Comm_size, comm); }
inline bool is_inter(MPI_Comm comm) { return ask(library.Comm_test_inter, comm) != 0; }

inline int peers(MPI_Comm comm) {
  return is_inter(comm) ? ask(library.Comm_remote_size, comm) : local_size(comm);
}

inline bool is_root(MPI_Comm comm, int root) {
  return root == MPI_ROOT || (root == own_rank(comm) && !is_inter(comm));
}

// How many this rank sends to in a neighbourhood collective.
inline int neighbors(MPI_Comm comm) {
  const int topology = ask(library.Topo_test, comm);
  if (topology == MPI_CART) return 2 * ask(library.Cartdim_get, comm);
  int sources = 0;
  int destinations = 0;
  int is_weighted = 0;
  if (topology == MPI_GRAPH) library.Graph_neighbors_count(comm, own_rank(comm), &destinations);
  if (topology == MPI_DIST_GRAPH) {
    library.Dist_graph_neighbors_count(comm, &sources, &destinations, &is_weighted);
  }
  return destinations;
}

}  // namespace rankscope::recorder::mpi::RANKSCOPE_ABI
