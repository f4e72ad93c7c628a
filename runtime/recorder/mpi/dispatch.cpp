#include "runtime/recorder/mpi/dispatch.hpp"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/recorder.hpp"

// Both of a function's entries, each kEntryBytes long.
#if defined(__x86_64__)
#define RANKSCOPE_JUMP(entry)                       \
  "endbr64\n"                                       \
  "movq rankscope_mpi_entry@gottpoff(%rip), %r11\n" \
  "movl $(" entry                                   \
  "), %fs:(%r11)\n"                                 \
  "jmp *rankscope_mpi_table + 8 * (" entry ")(%rip)\n"
#define RANKSCOPE_ENTRY_BYTES "32"
constexpr std::size_t kEntryBytes = 32;
#elif defined(__aarch64__)
#define RANKSCOPE_JUMP(entry)                             \
  "hint 34\n"                                             \
  "mrs x16, tpidr_el0\n"                                  \
  "adrp x17, :gottprel:rankscope_mpi_entry\n"             \
  "ldr x17, [x17, :gottprel_lo12:rankscope_mpi_entry]\n"  \
  "mov w9, (" entry                                       \
  ")\n"                                                   \
  "str w9, [x16, x17]\n"                                  \
  "adrp x16, rankscope_mpi_table + 8 * (" entry           \
  ")\n"                                                   \
  "add x16, x16, :lo12:rankscope_mpi_table + 8 * (" entry \
  ")\n"                                                   \
  "ldar x16, [x16]\n"                                     \
  "br x16\n"
#define RANKSCOPE_ENTRY_BYTES "64"
constexpr std::size_t kEntryBytes = 64;
#endif

#define RANKSCOPE_ENTRY(symbol, entry)                                                         \
  ".balign " RANKSCOPE_ENTRY_BYTES "\n.globl " symbol "\n.type " symbol ", %function\n" symbol \
  ":\n" RANKSCOPE_JUMP(entry) ".size " symbol ", . - " symbol "\n"
#define RANKSCOPE_ENTRIES(number, name)         \
  RANKSCOPE_ENTRY("MPI_" #name, "2 * " #number) \
  RANKSCOPE_ENTRY("PMPI_" #name, "2 * " #number " + 1")

asm(".pushsection .text\n.balign " RANKSCOPE_ENTRY_BYTES
    "\nrankscope_mpi_entries:\n"
    ".cfi_startproc\n" RANKSCOPE_MPI_FUNCTIONS(RANKSCOPE_ENTRIES) ".cfi_endproc\n.popsection\n");

namespace rankscope::recorder::mpi {

[[gnu::visibility("hidden")]] extern char entries[] asm("rankscope_mpi_entries");

namespace open_mpi {
extern const Backend kBackend;
}
namespace mpich {
extern const Backend kBackend;
}

namespace {

#define RANKSCOPE_NAME(number, name) #name " "
constexpr std::string_view kNames = RANKSCOPE_MPI_FUNCTIONS(RANKSCOPE_NAME);

constexpr const Backend* kBackends[] = {
    &open_mpi::kBackend,
#ifdef RANKSCOPE_HAS_MPICH
    &mpich::kBackend,
#endif
};

// What a program gets for calling an MPI that it does not have: MPI_ERR_OTHER, in Open MPI.
constexpr int kNoMpi = 16;

std::atomic<const Backend*> bound_backend;

// Threads may race here, and come to the same answer. A lock could deadlock with the loader's.
const Backend* backend_for(void* scope) {
  if (!tracing(wire::kMpi)) return nullptr;
  if (const Backend* backend = bound_backend.load()) return backend;
  for (const Backend* backend : kBackends) {
    if (backend->bind(scope)) {
      bound_backend.store(backend);
      return backend;
    }
  }
  static std::atomic<bool> noted;
  if (!noted.exchange(true)) {
    char text[512];
    std::snprintf(
        text, sizeof(text),
        "MPI calls were not recorded: this build of rankscope does not know the MPI in %s",
        file_of(find_symbol(scope, "MPI_Init")));
    note(wire::Severity::kWarning, "mpi-unknown", text);
  }
  return nullptr;
}

void* resolve(std::uint32_t entry, const void* caller) {
  std::string_view rest = kNames;
  for (std::uint32_t skipped = 0; skipped < function_of(entry); ++skipped) {
    rest.remove_prefix(rest.find(' ') + 1);
  }
  char name[64];
  std::snprintf(name, sizeof(name), "%sMPI_%.*s", entry % 2 == 0 ? "" : "P",
                static_cast<int>(rest.find(' ')), rest.data());

  const Definition next(name, caller);
  if (next.address() == nullptr) return nullptr;
  keep_loaded(next.address());
  next_definitions[entry] = next.address();
  const Backend* backend = backend_for(next.scope());
  return backend != nullptr ? backend->wrapper_of(function_of(entry)) : next.address();
}

template <typename... Words>
int first_call(Words... words);

}  // namespace

constinit thread_local std::uint32_t current_entry;
void* next_definitions[kEntryCount];

#define RANKSCOPE_UNRESOLVED(number, name) {first_call}, {first_call},
[[gnu::used]] constinit std::atomic<AnyFunction> table[kEntryCount] asm("rankscope_mpi_table") = {
    RANKSCOPE_MPI_FUNCTIONS(RANKSCOPE_UNRESOLVED)};

namespace {

template <typename... Words>
int first_call(Words... words) {
  const std::uint32_t entry = current_entry;
  const int saved_errno = errno;
  const auto target = reinterpret_cast<AnyFunction>(resolve(entry, __builtin_return_address(0)));
  errno = saved_errno;
  if (target == nullptr) return kNoMpi;
  table[entry].store(target, std::memory_order_release);
  current_entry = entry;
  return target(words...);
}

}  // namespace

std::string_view function_names() { return kNames; }

std::uint32_t entry_named(const char* name) {
  const std::uint32_t profiling = name[0] == 'P' ? 1 : 0;
  if (std::strncmp(name + profiling, "MPI_", 4) != 0) return kEntryCount;
  const std::string_view wanted = name + profiling + 4;
  std::uint32_t entry = profiling;
  for (std::string_view rest = kNames; !rest.empty(); entry += 2) {
    const std::size_t length = rest.find(' ');
    if (std::string_view(rest.data(), length) == wanted) return entry;
    rest.remove_prefix(length + 1);
  }
  return kEntryCount;
}

void* address_of(std::uint32_t entry) { return entries + entry * kEntryBytes; }

}  // namespace rankscope::recorder::mpi
