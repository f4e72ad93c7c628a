// Finds what a symbol would mean without the recorder. Nothing here leaves an error for dlerror().
#pragma once

namespace rankscope::recorder::mpi {

using Dlsym = void* (*)(void* handle, const char* name);

// The dlsym() that the recorder's own hides.
Dlsym next_dlsym();

// `scope` is RTLD_NEXT or a library's handle.
void* find_symbol(void* scope, const char* name);

// The path of the library that holds `address`.
const char* file_of(const void* address);

// Keeps dlclose() from unmapping the library that holds `address`.
void keep_loaded(const void* address);

// A name's definition in the global scope, or else in a library that was loaded RTLD_LOCAL.
class Definition {
 public:
  enum class Reach : bool { kCallersScope, kAnyLibrary };

  // The libraries of the code at `caller` are asked before the others.
  Definition(const char* name, const void* caller, Reach reach = Reach::kAnyLibrary);
  ~Definition();
  Definition(const Definition&) = delete;
  Definition& operator=(const Definition&) = delete;

  [[nodiscard]] void* address() const { return address_; }  // nullptr if there is none
  [[nodiscard]] void* scope() const { return scope_; }

 private:
  bool find_in(const char* library, const char* name);

  void* scope_;
  void* address_;
};

}  // namespace rankscope::recorder::mpi
