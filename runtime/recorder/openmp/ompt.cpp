// LLVM's and Intel's runtimes tell of their regions through OMPT. The numbers are the standard's.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/openmp/team.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::openmp {
namespace {

enum Event {
  kParallelBegin = 3,
  kParallelEnd,
  kTaskCreate,
  kImplicitTask = 7,
  kMutexAcquire = 26,
  kMutexAcquired,
  kSyncRegion = 23
};
constexpr int kScopeBegins = 1, kInitialTask = 1, kExplicitTask = 4, kCritical = 5, kOrdered = 7;
constexpr int kTaskWait = 5, kReduction = 7;
constexpr unsigned kLeague = 0x40000000;

using Callback = void (*)();
struct Tool {
  int (*initialize)(Callback (*look_up)(const char*), int, void*);
  void (*finalize)(void*);
  std::uint64_t data;
};

struct Storage {
  Team team;
  std::uint64_t work_ticks[kMaxThreads];
};
pthread_key_t storage_key;

// A thread starts one outermost region at a time.
Storage* own_storage() {
  void* memory = pthread_getspecific(storage_key);
  if (memory == nullptr) {
    const ErrnoGuard guard;
    pthread_setspecific(storage_key, memory = std::malloc(sizeof(Storage)));
  }
  return static_cast<Storage*>(memory);
}

void parallel_begins(void* /*task*/, void* /*frame*/, Team** region, unsigned threads,
                     unsigned flags, std::uint64_t return_address) {
  *region = nullptr;
  if (threads <= 1 || share.team != nullptr || share.nested > 0 || (flags & kLeague) != 0) return;
  Storage* storage = own_storage();
  if (storage == nullptr) return;
  Team* team = new (&storage->team)
      Team{storage->work_ticks, std::min(threads, kMaxThreads), return_address};
  if (team->begin()) *region = team;
}

void parallel_ends(Team** region) {
  if (*region != nullptr) (*region)->end();
}

// A worker hears of its task's end only as the next region begins, when the team is another's.
void implicit_task(int scope, Team** region, void* /*task*/, unsigned size, unsigned number,
                   int flags) {
  if ((flags & kInitialTask) != 0) return;
  if (scope == kScopeBegins) {
    *region != nullptr ? share.join(**region, number, size) : static_cast<void>(++share.nested);
  } else if (share.nested > 0) {
    --share.nested;
  } else {
    share = {};
  }
}

void sync_region(int kind, int scope) {
  if (kind >= kTaskWait && kind <= kReduction) return;
  scope == kScopeBegins ? share.pause() : share.resume();
}

void task_created(void* /*parent*/, void* /*frame*/, void* /*task*/, int flags) {
  if ((flags & kExplicitTask) != 0) share.note_task();
}

void mutex_wanted(int kind) {
  if (kind == kCritical || kind == kOrdered) share.pause();
}

void mutex_taken(int kind) {
  if (kind == kCritical || kind == kOrdered) share.resume();
}

int initialize(Callback (*look_up)(const char*), int /*device*/, void* /*data*/) {
  const auto set = reinterpret_cast<int (*)(int, Callback)>(look_up("ompt_set_callback"));
  if (set == nullptr) return 0;
  set(kParallelBegin, reinterpret_cast<Callback>(parallel_begins));
  set(kParallelEnd, reinterpret_cast<Callback>(parallel_ends));
  set(kImplicitTask, reinterpret_cast<Callback>(implicit_task));
  set(kSyncRegion, reinterpret_cast<Callback>(sync_region));
  set(kTaskCreate, reinterpret_cast<Callback>(task_created));
  set(kMutexAcquire, reinterpret_cast<Callback>(mutex_wanted));
  set(kMutexAcquired, reinterpret_cast<Callback>(mutex_taken));
  return 1;
}

}  // namespace

// A runtime takes one tool, and the user's own comes first. ThreadSanitizer needs one too.
RANKSCOPE_EXPORT Tool* ompt_start_tool(unsigned version, const char* runtime) {
  const ErrnoGuard guard;
  const auto next =
      reinterpret_cast<decltype(&ompt_start_tool)>(mpi::find_symbol(RTLD_NEXT, "ompt_start_tool"));
  Tool* other = next != nullptr ? next(version, runtime) : nullptr;
  if (!tracing(wire::kOpenMp)) return other;
  const char* listed = std::getenv("OMP_TOOL_LIBRARIES");
  if (other != nullptr || (listed != nullptr && *listed != '\0') ||
      mpi::find_symbol(RTLD_DEFAULT, "__tsan_init") != nullptr) {
    note("openmp-not-recorded",
         "OpenMP's regions were not recorded, since another tool listens to them");
    return other;
  }
  if (std::strstr(runtime, "LLVM") == nullptr && std::strstr(runtime, "Intel") == nullptr) {
    note("openmp-not-recorded",
         "OpenMP's regions were not recorded, since its runtime is not GCC's, LLVM's or Intel's");
    return nullptr;
  }
  static constinit std::atomic<bool> has_key = false;
  if (!has_key && pthread_key_create(&storage_key, std::free) != 0) return nullptr;
  has_key = true;
  static constinit Tool tool{initialize, [](void* /*data*/) {}, 0};
  return &tool;
}

}  // namespace rankscope::recorder::openmp
