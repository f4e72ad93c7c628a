// All that differs between MPIs. This and the recipes are compiled once for each ABI, against its
// own mpi.h, and link to no MPI.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <type_traits>

#include "runtime/recorder/mpi/call.hpp"
#include "runtime/recorder/mpi/lookup.hpp"

// The library's functions that the recipes call. All are local, and none is given an argument that
// the application's own call has not just been seen to succeed with.
// clang-format off
#define RANKSCOPE_MPI_QUERIES(X) \
  X(Cartdim_get) X(Comm_group) X(Comm_rank) X(Comm_remote_group) X(Comm_remote_size) \
  X(Comm_size) X(Comm_test_inter) X(Dist_graph_neighbors_count) X(Error_class) \
  X(Get_library_version) X(Graph_neighbors_count) X(Group_free) X(Group_incl) X(Group_size) \
  X(Group_translate_ranks) X(Initialized) X(Topo_test) X(Type_size_x)
// clang-format on

// Open MPI's predefined handles are addresses of its variables.
#ifdef OPEN_MPI
#define RANKSCOPE_MPI_GLOBALS(X) \
  X(ompi_mpi_comm_world)         \
  X(ompi_mpi_comm_self)          \
  X(ompi_mpi_comm_null) X(ompi_mpi_datatype_null) X(ompi_request_null) X(ompi_message_no_proc)
#undef OMPI_PREDEFINED_GLOBAL
// NOLINTNEXTLINE(bugprone-macro-parentheses): both arguments are names.
#define OMPI_PREDEFINED_GLOBAL(type, global) static_cast<type>(library.global)
#else
#define RANKSCOPE_MPI_GLOBALS(X)
#endif

namespace rankscope::recorder::mpi::RANKSCOPE_ABI {

struct Library {
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define RANKSCOPE_DECLARE_QUERY(name) decltype(&PMPI_##name) name;
#define RANKSCOPE_DECLARE_GLOBAL(name) void* name;
  // NOLINTEND(bugprone-macro-parentheses)
  RANKSCOPE_MPI_QUERIES(RANKSCOPE_DECLARE_QUERY)
  RANKSCOPE_MPI_GLOBALS(RANKSCOPE_DECLARE_GLOBAL)
};
inline Library library;

class Version {
 public:
  explicit Version(const Library& from = library) {
    int length = 0;
    from.Get_library_version(text_, &length);
  }

  [[nodiscard]] std::string_view text() const { return text_; }

 private:
  char text_[8192 + 1] = {};  // the longest of any MPI, since it may not be the one expected
};

#ifdef OPEN_MPI

// Releases 3 to 6 and the products built on them share one ABI.
inline bool has_this_abi(void* /*scope*/, std::string_view version) {
  return version.starts_with("Open MPI v3.") || version.starts_with("Open MPI v4.") ||
         version.starts_with("Open MPI v5.") || version.starts_with("Open MPI v6.");
}

// The same for every rank of one launch, and different for the next.
inline const char* launch_name() { return std::getenv("PMIX_NAMESPACE"); }

inline bool was_cancelled(const MPI_Status& status) { return status._cancelled != 0; }
inline std::int64_t received_bytes(const MPI_Status& status) { return status._ucount; }

#else

// MPICH can also be built with the MPI standard's ABI, under the same version text.
inline bool has_this_abi(void* scope, std::string_view version) {
  const std::string_view file = file_of(find_symbol(scope, "PMPI_Init"));
  return find_symbol(scope, "MPIR_Dup_fn") != nullptr && file.find("libmpi_abi") == file.npos &&
         (version.starts_with("MPICH") || version.starts_with("MVAPICH") ||
          version.starts_with("Intel(R) MPI") || version.find("CRAY MPICH") != version.npos);
}

inline const char* launch_name() { return nullptr; }

inline bool was_cancelled(const MPI_Status& status) {
  return (status.count_hi_and_cancelled & 1) != 0;
}
inline std::int64_t received_bytes(const MPI_Status& status) {
  const std::uint64_t high = static_cast<unsigned>(status.count_hi_and_cancelled) >> 1;
  return static_cast<std::int64_t>(high << 32 | static_cast<unsigned>(status.count_lo));
}

#endif

// The program may hold its own copy of a library's variable, which is then the one in use.
inline void* find_global([[maybe_unused]] void* scope, const char* name) {
  void* copy = find_symbol(RTLD_DEFAULT, name);
  return copy != nullptr ? copy : find_symbol(scope, name);
}

inline bool bind(void* scope) {
  Library found{};
#define RANKSCOPE_FIND_QUERY(name)                                                        \
  found.name = reinterpret_cast<decltype(found.name)>(find_symbol(scope, "PMPI_" #name)); \
  if (found.name == nullptr) return false;
#define RANKSCOPE_FIND_GLOBAL(name)       \
  found.name = find_global(scope, #name); \
  if (found.name == nullptr) return false;
  RANKSCOPE_MPI_GLOBALS(RANKSCOPE_FIND_GLOBAL)
  RANKSCOPE_MPI_QUERIES(RANKSCOPE_FIND_QUERY)
  if (!has_this_abi(scope, Version(found).text())) return false;
  keep_loaded(reinterpret_cast<void*>(found.Comm_rank));
  library = found;
  return true;
}

template <typename Handle>
std::uint64_t raw(Handle handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<std::uint64_t>(handle);
  } else {
    return static_cast<std::uint32_t>(handle);
  }
}

inline std::int32_t peer_of(int rank) {
  if (rank >= 0) return rank;
  return rank == MPI_PROC_NULL ? kProcNull : rank == MPI_ANY_SOURCE ? kAny : kNone;
}

inline std::int32_t tag_of(int tag) { return tag >= 0 ? tag : tag == MPI_ANY_TAG ? kAny : kNone; }

template <typename Handle>
Envelope on(Handle handle) {
  return {.comm = raw(handle)};
}

template <typename Handle>
Envelope to(Handle handle, int rank) {
  return {raw(handle), peer_of(rank)};
}

inline Envelope to(MPI_Comm comm, int rank, int tag) {
  return {raw(comm), peer_of(rank), tag_of(tag)};
}

inline Envelope rooted(MPI_Comm comm, int root) { return {raw(comm), root >= 0 ? root : kNone}; }

}  // namespace rankscope::recorder::mpi::RANKSCOPE_ABI
