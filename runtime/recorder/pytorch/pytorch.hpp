// Listens to PyTorch without linking it. None of what is used here is a promised interface, so only
// releases that were tested are listened to. PyTorch's exceptions pass through these frames, which
// run no destructors then.
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/recorder/recorder.hpp"
#include "runtime/wire/pytorch_records.hpp"

namespace rankscope::recorder::pytorch {

using namespace wire::pytorch;

// For the lookup with which Python imports a module called `_C`. True if it is PyTorch's: the
// caller must then be given initialise_module().
bool take_module(void* handle);
void* initialise_module();

// gloo.cpp
void hook_gloo(void* handle);
extern constinit std::atomic<bool> backward_has_posted;

// listener.cpp
void listen_to_nodes();

inline void mark(Kind kind) {
  if (Thread* thread = this_thread())
    thread->append(wire::RecordHeader{.kind = kind, .ticks = now_ticks()});
}

inline void mark(Kind kind, const void* id, std::uint8_t flags = 0, std::string_view text = {}) {
  if (Thread* thread = this_thread()) {
    thread->append(IdRecord{{.kind = kind, .flags = flags, .ticks = now_ticks()},
                            reinterpret_cast<std::uint64_t>(id)},
                   text);
  }
}

// Stands for a smart pointer in a signature: its destructor makes it travel through memory, as they
// do.
struct Pointer {
  void* object;
  ~Pointer() {}  // NOLINT(modernize-use-equals-default)
};

}  // namespace rankscope::recorder::pytorch
