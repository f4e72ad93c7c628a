// What a sampled thread was doing, and whose code a frame of its call path is.
#pragma once

#include <algorithm>
#include <cstdint>

#include "hdf5io/vocabulary/term.hpp"

namespace rankscope {

struct ThreadStateInfo {
  std::string_view key, phrase, meaning;
};

// /samples stores a row's number, so add at the end.
inline constexpr ThreadStateInfo kThreadStates[] = {
    {"running", "running", "It had a CPU"},
    {"queued", "waiting for a core", "It was ready, but had no CPU"},
    {"io", "blocked in I/O", "It waited for a file, a pipe, a socket or a page"},
    {"lock", "blocked on a lock", "It waited for a lock, a condition or another thread"},
    {"sleep", "asleep", "It had asked to sleep"},
    {"poll", "waiting for an event", "It was in `poll` or its like, or waited for a signal"},
    {"child", "waiting for a child", "It waited for a process that it had started"},
    {"gil", "waiting for the GIL", "Another thread held Python's interpreter lock"},
    {"blocked", "blocked", "It was in another system call, or stopped, or the cause is unknown"},
};
using ThreadState = Term<kThreadStates>;

inline ThreadState thread_state_at(std::int32_t number) {
  return ThreadState::at(static_cast<std::size_t>(number)).value_or(ThreadState("blocked"));
}

// Frames that are no function.
inline constexpr std::string_view kCollectingFrame = "[garbage collection]";
inline constexpr std::string_view kKernelFrame = "[kernel]";

enum class Library : std::uint8_t { kOther, kSystem, kOpenMp, kMpi, kRecorder };

// `file` is the name of a program or library, without its folder.
inline Library library_of(std::string_view file) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto prefix) { return file.starts_with(prefix); });
  };
  if (is_one_of({"libc.so", "libc-2", "libm.so", "libm-2", "libmvec", "libpthread", "ld-linux",
                 "ld-2", "libstdc++", "libc++", "libgcc_s", "libgfortran", "[vdso]"})) {
    return Library::kSystem;
  }
  if (is_one_of({"libgomp", "libomp.", "libomp-", "libiomp5"})) return Library::kOpenMp;
  if (is_one_of({"libmpi.", "libmpi_", "libmpich", "libmpifort", "libopen-pal", "libopen-rte"}))
    return Library::kMpi;
  return file == "librankscope.so" ? Library::kRecorder : Library::kOther;
}

}  // namespace rankscope
