// GCC's runtime has no interface for tools. Its functions are not exported from here either:
// Python's packages each bring a copy, and a caller that reached the wrong one would compute
// wrongly. So the callers' own slots are changed, each to a hook for the copy that it was bound to.
#include <alloca.h>
#include <dlfcn.h>

#include <array>
#include <cstring>
#include <utility>

#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/openmp/team.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::openmp {

constinit thread_local Share share __attribute__((tls_model("initial-exec")));

namespace {

enum class Role : std::uint8_t { kStart, kWait, kTask };
struct Entry {
  const char* name;  // without "GOMP_"
  Role role;
};

constexpr Entry kEntries[] = {
    {"parallel", Role::kStart},
    {"parallel_sections", Role::kStart},
    {"parallel_loop_static", Role::kStart},
    {"parallel_loop_dynamic", Role::kStart},
    {"parallel_loop_guided", Role::kStart},
    {"parallel_loop_runtime", Role::kStart},
    {"parallel_loop_nonmonotonic_dynamic", Role::kStart},
    {"parallel_loop_nonmonotonic_guided", Role::kStart},
    {"parallel_loop_nonmonotonic_runtime", Role::kStart},
    {"parallel_loop_maybe_nonmonotonic_runtime", Role::kStart},
    {"barrier", Role::kWait},
    {"barrier_cancel", Role::kWait},
    {"loop_end", Role::kWait},
    {"loop_end_cancel", Role::kWait},
    {"sections_end", Role::kWait},
    {"sections_end_cancel", Role::kWait},
    {"single_copy_start", Role::kWait},
    {"critical_start", Role::kWait},
    {"critical_name_start", Role::kWait},
    {"ordered_start", Role::kWait},
    {"task", Role::kTask},
    {"taskloop", Role::kTask},
    {"taskloop_ull", Role::kTask},
};
constexpr std::size_t kEntryCount = std::size(kEntries), kMaxRuntimes = 4;

using Word = std::uintptr_t;
using Function = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
using Question = int (*)();

struct Runtime {
  Question thread_number, team_size, most_threads;
  Function next[kEntryCount];
};
// The loader's lock is held whenever this changes.
constinit Runtime runtimes[kMaxRuntimes]{};

struct Region {
  Team team;
  const Runtime& runtime;
  Word body, data;
};

void run_share(Region* region) {
  share.join(region->team, region->runtime.thread_number(), region->runtime.team_size());
  reinterpret_cast<void (*)(Word)>(region->body)(region->data);
  share.pause();
  share = {};
}

template <typename... Words>
[[gnu::noinline]] Word start_region(const Runtime& runtime, Function next, Word body, Word data,
                                    Word wanted, Words... rest) {
  const auto asked = static_cast<std::uint32_t>(wanted);
  const std::uint32_t threads = asked != 0 ? asked : runtime.most_threads();
  if (threads <= 1 || share.team != nullptr || runtime.team_size() > 1)
    return next(body, data, wanted, rest...);
  const std::uint32_t room = std::min(threads, kMaxThreads);
  auto* work_ticks = static_cast<std::uint64_t*>(alloca(room * sizeof(std::uint64_t)));
  Region region{{work_ticks, room, body + 1}, runtime, body, data};
  if (!region.team.begin()) return next(body, data, wanted, rest...);
  const Word result =
      next(reinterpret_cast<Word>(run_share), reinterpret_cast<Word>(&region), wanted, rest...);
  region.team.end();
  return result;
}

template <std::size_t kRuntime, std::size_t kEntry, typename... Words>
Word hook(Words... words) {
  const Function next = runtimes[kRuntime].next[kEntry];
  if constexpr (kEntries[kEntry].role == Role::kStart) {
    return start_region(runtimes[kRuntime], next, words...);
  } else if constexpr (kEntries[kEntry].role == Role::kTask) {
    share.note_task();
    return next(words...);
  } else {
    share.pause();
    const Word result = next(words...);
    share.resume();
    return result;
  }
}

template <std::size_t... kIndex>
constexpr std::array<Function, sizeof...(kIndex)> make_hooks(
    std::index_sequence<kIndex...> /*all*/) {
  return {hook<kIndex / kEntryCount, kIndex % kEntryCount>...};
}
constexpr auto kHooks = make_hooks(std::make_index_sequence<kMaxRuntimes * kEntryCount>());

void* find_in_library(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return dlerror(), nullptr;
  void* address = mpi::find_symbol(handle, name);
  dlclose(handle);
  return address;
}

// Null for LLVM's runtime, which has these functions too, and is heard through OMPT.
Runtime* runtime_of(const void* function) {
  const char* library = mpi::file_of(function);
  const auto question = [&](const char* name) {
    return reinterpret_cast<Question>(find_in_library(library, name));
  };
  const Runtime wanted{question("omp_get_thread_num"), question("omp_get_num_threads"),
                       question("omp_get_max_threads")};
  if (wanted.thread_number == nullptr || wanted.team_size == nullptr ||
      wanted.most_threads == nullptr || question("__kmpc_fork_call") != nullptr) {
    return nullptr;
  }
  for (Runtime& runtime : runtimes) {
    if (runtime.thread_number == nullptr) {
      mpi::keep_loaded(function);
      runtime = wanted;
    }
    if (runtime.thread_number == wanted.thread_number) return &runtime;
  }
  return nullptr;
}

void hook_slot(const Image& image, const char* library, const char* name, void** slot) {
  const Entry* entry = std::ranges::find_if(kEntries, [&](const Entry& known) {
    return std::strcmp(known.name, name + std::strlen("GOMP_")) == 0;
  });
  auto next = reinterpret_cast<Function>(*slot);
  if (entry == std::end(kEntries) || next == nullptr || std::ranges::count(kHooks, next) > 0)
    return;
  if (image.holds(*slot)) {
    // It is bound at its first call, to the first definition in the global scope or else in its
    // own.
    void* global = mpi::find_symbol(RTLD_DEFAULT, name);
    next = reinterpret_cast<Function>(global != nullptr ? global : find_in_library(library, name));
  }
  Runtime* runtime = next != nullptr ? runtime_of(reinterpret_cast<void*>(next)) : nullptr;
  if (runtime == nullptr) return;
  Function& known = runtime->next[entry - kEntries];
  if (known != nullptr && known != next) return;
  known = next;
  image.store(slot, reinterpret_cast<void*>(
                        kHooks[(runtime - runtimes) * kEntryCount + (entry - kEntries)]));
}

constinit std::atomic<bool> is_hooking = false;

[[gnu::constructor]] void hook_linked_files() {
  is_hooking = tracing(wire::kOpenMp);
  for (std::size_t index = 0, count = ImageSearch().run().count; is_hooking && index < count;
       ++index)
    hook_gomp(Image(ImageSearch{.index = index}.run().found));
}

}  // namespace

void hook_gomp(const Image& image) {
  const char* library = is_hooking ? image.needed_library("libgomp") : nullptr;
  if (library == nullptr) return;
  const ErrnoGuard guard;
  image.for_each_import(Image::Imports::kAll,
                        [&](const auto& /*symbol*/, const char* name, void** slot) {
                          if (std::strncmp(name, "GOMP_", std::strlen("GOMP_")) == 0)
                            hook_slot(image, library, name, slot);
                        });
}

}  // namespace rankscope::recorder::openmp
