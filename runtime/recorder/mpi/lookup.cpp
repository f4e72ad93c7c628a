#include "runtime/recorder/mpi/lookup.hpp"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <climits>
#include <cstdio>

namespace rankscope::recorder::mpi {
namespace {

#ifdef __x86_64__
constexpr const char* kFirstGlibc = "GLIBC_2.2.5";
#else
constexpr const char* kFirstGlibc = "GLIBC_2.17";
#endif

const void* base_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

void* open_if_loaded(const char* library, int flags = 0) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD | flags);
  if (handle == nullptr) dlerror();
  return handle;
}

// Names are copied out one at a time, since dlopen() must not be called under the iterator's lock.
struct LoadedLibrary {
  int libraries_to_skip;
  char path[PATH_MAX];

  bool find(int index) {
    libraries_to_skip = index;
    const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
      auto& self = *static_cast<LoadedLibrary*>(data);
      if (self.libraries_to_skip-- > 0) return 0;
      std::snprintf(self.path, sizeof(self.path), "%s", info->dlpi_name);
      return 1;
    };
    return dl_iterate_phdr(visit, this) != 0;
  }
};

}  // namespace

Dlsym next_dlsym() {
  static std::atomic<Dlsym> known;
  Dlsym next = known.load(std::memory_order_relaxed);
  if (next == nullptr) {
    // Only libc's has a version. Asking it again finds any other interposer in between.
    const auto libc = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibc));
    next = reinterpret_cast<Dlsym>(libc(RTLD_NEXT, "dlsym"));
    known.store(next, std::memory_order_relaxed);
  }
  return next;
}

void* find_symbol(void* scope, const char* name) {
  void* address = next_dlsym()(scope, name);
  if (address == nullptr) dlerror();
  return address;
}

const char* file_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "the program";
}

void keep_loaded(const void* address) {
  if (void* handle = open_if_loaded(file_of(address), RTLD_NODELETE)) dlclose(handle);
}

Definition::Definition(const char* name, const void* caller, Reach reach)
    : scope_(RTLD_NEXT), address_(find_symbol(RTLD_NEXT, name)) {
  if (address_ != nullptr || find_in(file_of(caller), name)) return;
  if (reach == Reach::kCallersScope) return;
  LoadedLibrary library;
  for (int index = 1; library.find(index) && !find_in(library.path, name); ++index) {
  }
}

Definition::~Definition() {
  if (scope_ != RTLD_NEXT) dlclose(scope_);
}

bool Definition::find_in(const char* library, const char* name) {
  void* handle = open_if_loaded(library);
  if (handle == nullptr) return false;
  void* address = find_symbol(handle, name);
  // A definition ahead of the recorder's has been through here already, or never will be.
  const void* first = find_symbol(RTLD_DEFAULT, name);
  if (address == nullptr || address == first ||
      base_of(address) == base_of(reinterpret_cast<const void*>(&base_of))) {
    dlclose(handle);
    return false;
  }
  scope_ = handle;
  address_ = address;
  return true;
}

}  // namespace rankscope::recorder::mpi
