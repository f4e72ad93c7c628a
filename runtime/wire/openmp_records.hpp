// The OpenMP source's records, which the thread that starts a parallel region writes.
#pragma once

#include <cstdint>

#include "runtime/wire/layout.hpp"

namespace rankscope::wire::openmp {

enum Kind : std::uint8_t {
  kBegin = kFirstOpenMpKind,  // RecordHeader
  kEnd,                       // EndRecord; tail: the ticks of each thread's work
};

// Threads run tasks while they seem to wait, so nothing is known of their waiting.
constexpr std::uint8_t kHadTasks = 1;
constexpr std::uint32_t kMaxThreads = 1024;

struct EndRecord {
  RecordHeader header;
  std::uint64_t start_ticks;
  std::uint64_t site;  // just past an address in the code that belongs to the region's directive
};

}  // namespace rankscope::wire::openmp
