#include "runtime/recorder/mpi/dispatch.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <span>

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
std::atomic<void*> bound_library;  // its PMPI_Comm_rank
std::atomic<bool> is_withdrawn;

void note_unknown(const void* function) {
  static std::atomic<bool> noted;
  if (noted.exchange(true)) return;
  char text[512];
  std::snprintf(text, sizeof(text), "the MPI calls that went to %s were not recorded: %s",
                file_of(function),
                bound_backend.load() != nullptr ? "the process has another MPI too"
                                                : "this build of rankscope does not know that MPI");
  note("mpi-unknown", text);
}

// Threads may race here, and come to the same answer. A lock could deadlock with the loader's.
const Backend* backend_for(void* scope) {
  void* library = find_symbol(scope, "PMPI_Comm_rank");
  if (const Backend* backend = bound_backend.load()) {
    return library == bound_library.load() && !is_withdrawn.load() ? backend : nullptr;
  }
  for (const Backend* backend : kBackends) {
    if (backend->bind(scope)) {
      bound_library.store(library);
      bound_backend.store(backend);
      return backend;
    }
  }
  return nullptr;
}

struct Target {
  void* function;
  bool is_for_every_caller;
};

Target resolve(std::uint32_t entry, const void* caller) {
  std::string_view rest = kNames;
  for (std::uint32_t skipped = 0; skipped < function_of(entry); ++skipped) {
    rest.remove_prefix(rest.find(' ') + 1);
  }
  char name[64];
  std::snprintf(name, sizeof(name), "%sMPI_%.*s", entry % 2 == 0 ? "" : "P",
                static_cast<int>(rest.find(' ')), rest.data());

  const Definition next(name, caller);
  Target target = {next.address(), next.scope() == RTLD_NEXT};
  if (next.address() == nullptr) return target;
  keep_loaded(next.address());
  if (!tracing(wire::kMpi)) return target;
  const Backend* backend = backend_for(next.scope());
  void* known = nullptr;
  if (backend != nullptr &&
      (std::atomic_ref(next_definitions[entry]).compare_exchange_strong(known, next.address()) ||
       known == next.address())) {
    target.function = backend->wrapper_of(function_of(entry));
  } else {
    note_unknown(next.address());
  }
  return target;
}

// Libraries that were loaded RTLD_LOCAL may each have an MPI of their own, such as a serial
// stand-in. What is found in one therefore holds for one call site only. nullptr if there is no
// room for it.
std::atomic<void*>* site_target(std::uint32_t entry, const void* caller) {
  struct Site {
    std::atomic<std::uint64_t> key;
    std::atomic<void*> target;
  };
  constexpr int kSiteBits = 13;
  constexpr std::size_t kMaxProbes = 32;
  static constinit Site sites[(1 << kSiteBits) + kMaxProbes];

  const std::uint64_t key = reinterpret_cast<std::uint64_t>(caller) << 16 | entry;
  Site* first = sites + ((key * 0x9e3779b97f4a7c15) >> (64 - kSiteBits));
  for (Site& site : std::span(first, kMaxProbes)) {
    std::uint64_t held = site.key.load(std::memory_order_relaxed);
    if ((held == 0 && site.key.compare_exchange_strong(held, key)) || held == key) {
      return &site.target;
    }
  }
  return nullptr;
}

template <typename... Words>
int call_unbound(Words... words);

}  // namespace

constinit thread_local std::uint32_t current_entry;
constinit thread_local std::uint64_t unbound_frame;
void* next_definitions[kEntryCount];

#define RANKSCOPE_UNBOUND(number, name) {call_unbound}, {call_unbound},
[[gnu::used]] constinit std::atomic<AnyFunction> table[kEntryCount] asm("rankscope_mpi_table") = {
    RANKSCOPE_MPI_FUNCTIONS(RANKSCOPE_UNBOUND)};

namespace {

AnyFunction target_for(std::uint32_t entry, const void* caller) {
  std::atomic<void*>* site = site_target(entry, caller);
  void* known = site != nullptr ? site->load(std::memory_order_acquire) : nullptr;
  if (known != nullptr) return reinterpret_cast<AnyFunction>(known);

  const int saved_errno = errno;
  const Target target = resolve(entry, caller);
  errno = saved_errno;
  current_entry = entry;
  const auto function = reinterpret_cast<AnyFunction>(target.function);
  if (function != nullptr && target.is_for_every_caller) {
    table[entry].store(function);
  } else if (site != nullptr) {
    site->store(target.function);
  }
  return function;
}

template <typename... Words>
int call_unbound(Words... words) {
  const AnyFunction target = target_for(current_entry, __builtin_return_address(0));
  if (target == nullptr) return kNoMpi;
  unbound_frame = reinterpret_cast<std::uint64_t>(__builtin_frame_address(0));
  const int result = target(words...);
  unbound_frame = 0;
  return result;
}

}  // namespace

void withdraw_backend() {
  is_withdrawn.store(true);
  for (std::atomic<AnyFunction>& slot : table) slot.store(call_unbound);
}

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
