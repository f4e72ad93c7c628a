// Every wrapped function is exported twice, as MPI_X and PMPI_X. The second name is how the Fortran
// layers, and PMPI tools loaded ahead of the recorder, reach the C library. Each of these entries
// jumps through a table, which its first call fills for the MPI that the process turns out to have.
#pragma once

#include <cstdint>
#include <string_view>

#include "mpi_functions.hpp"

namespace rankscope::recorder::mpi {

constexpr std::uint32_t kEntryCount = 2 * RANKSCOPE_MPI_FUNCTION_COUNT;
constexpr std::uint32_t function_of(std::uint32_t entry) { return entry / 2; }
constexpr bool is_profiling_entry(std::uint32_t entry) { return entry % 2 != 0; }

// Every parameter in the MPI API is an integer or a pointer, and takes one register or stack slot.
// So this type can stand for any function: the callee ignores the words that it does not have.
using Word = std::uintptr_t;
using AnyFunction = int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                            Word);

// The entry that this thread came through last. Functions of the same shape share a wrapper.
extern constinit thread_local std::uint32_t current_entry asm("rankscope_mpi_entry")
    __attribute__((tls_model("initial-exec")));

// The frame of the function that stands in for an entry that is not bound, while it calls a
// wrapper.
extern constinit thread_local std::uint64_t unbound_frame
    __attribute__((tls_model("initial-exec")));

// What each entry's name would mean without the recorder.
extern void* next_definitions[kEntryCount];

// Each function's name, without "MPI_", followed by a space.
std::string_view function_names();

// kEntryCount for a name that the recorder does not export.
std::uint32_t entry_named(const char* name);
void* address_of(std::uint32_t entry);

// Lets all further calls pass through: they turn out not to reach the MPI that was recognised.
void withdraw_backend();

// What is compiled against one MPI's header.
struct Backend {
  // False unless `scope`, as for find_symbol(), holds a library with this ABI.
  bool (*bind)(void* scope);
  void* (*wrapper_of)(std::uint32_t function);
};

}  // namespace rankscope::recorder::mpi
