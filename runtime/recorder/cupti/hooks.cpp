// What the application calls when rankscope must let go of CUPTI: the functions with which another
// profiler sets it up, and the ways to end that run no exit handler.
#include "runtime/recorder/cupti/hooks.hpp"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>

#include "runtime/recorder/cupti/flusher.hpp"
#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/recorder.hpp"

namespace rankscope::recorder::cupti {
namespace {

constexpr int kCuptiNotInitialized = 15;

constinit std::atomic<bool> came = false, is_watching = false;
constinit std::atomic<void*> next_abort = nullptr, next_exit = nullptr;

void make_way() {
  came = true;
  if (is_watching) end_flusher(Farewell::kAnotherProfiler);
}

// CUPTI's functions of this kind take up to four arguments, all in integer registers.
int forward(const char* name, const void* caller, void* first, void* second, void* third,
            void* fourth) {
  make_way();
  const int saved_errno = errno;
  void* function = mpi::Definition(name, caller).address();
  errno = saved_errno;
  if (function == nullptr) return kCuptiNotInitialized;
  return reinterpret_cast<int (*)(void*, void*, void*, void*)>(function)(first, second, third,
                                                                         fourth);
}

// A program that looks one of these up by name is about to call it.
void on_lookup(const char* name) {
  if (strncmp(name, "cuptiSubscribe", strlen("cuptiSubscribe")) == 0 ||
      strncmp(name, "cuptiActivityRegister", strlen("cuptiActivityRegister")) == 0) {
    make_way();
  }
}

// Found beforehand, since the loader's lock may be held when it is needed.
[[gnu::constructor]] void find_endings() {
  next_abort = mpi::find_symbol(RTLD_NEXT, "abort");
  next_exit = mpi::find_symbol(RTLD_NEXT, "_exit");
}

}  // namespace

bool another_profiler_came() { return came; }

void watch_for_other_profilers() {
  is_watching = true;
  gpu_listener.cupti_looked_up = on_lookup;
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUPTI's and libc's
// names
#define RANKSCOPE_FORWARD(name)                                                       \
  RANKSCOPE_EXPORT int name(void* first, void* second, void* third, void* fourth) {   \
    return forward(#name, __builtin_return_address(0), first, second, third, fourth); \
  }
RANKSCOPE_FORWARD(cuptiSubscribe)
RANKSCOPE_FORWARD(cuptiSubscribe_v2)
RANKSCOPE_FORWARD(cuptiActivityRegisterCallbacks)
RANKSCOPE_FORWARD(cuptiActivityRegisterTimestampCallback)
RANKSCOPE_FORWARD(cuptiActivitySetAttribute)

// PyTorch's watchdog ends a hung rank this way.
RANKSCOPE_EXPORT void abort() noexcept {
  end_flusher(Farewell::kAbort);
  if (next_abort == nullptr) find_endings();
  reinterpret_cast<void (*)()>(next_abort.load())();
  __builtin_trap();
}

// Python's forked workers end this way.
RANKSCOPE_EXPORT void _exit(int status) {
  end_flusher(Farewell::kExit);
  if (void* function = next_exit.load()) reinterpret_cast<void (*)(int)>(function)(status);
  while (true) syscall(SYS_exit_group, status);
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // namespace rankscope::recorder::cupti
