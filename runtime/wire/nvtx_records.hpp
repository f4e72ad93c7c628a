// What the NVTX source sends to the agent. An event is
//
//   RecordHeader | range id (kNvtxStart, kNvtxEnd) | NvtxDetails (with kNvtxHasDetails) | message
//
// Messages always travel as text, so a record depends only on the few definitions below. Each
// thread sends those for itself before its next event, which also serves a forked child.
#pragma once

#include <cstdint>
#include <limits>

#include "runtime/wire/layout.hpp"

namespace rankscope::wire {

enum NvtxKind : std::uint8_t {
  kNvtxPush = kFirstNvtxKind,  // events; value: nvtx_place()
  kNvtxPop,
  kNvtxMark,
  kNvtxStart,
  kNvtxEnd,
  kNvtxDomain,      // NvtxDefinition; value: the domain
  kNvtxCategory,    // NvtxDefinition; value: the domain
  kNvtxThreadName,  // RecordHeader and text; value: the thread's id
};

constexpr std::uint8_t kNvtxHasDetails = 1;

// Domain 0 is the default one. The last stands for all that found no room.
constexpr std::uint32_t kMaxNvtxDomains = 128;

// A pushed range's level within its thread and domain lets the agent pair a pop with its push even
// when records were dropped, or the push came before a fork.
constexpr std::uint32_t nvtx_place(std::uint32_t domain, std::uint16_t level = 0) {
  return domain << 16 | level;
}
constexpr std::uint32_t nvtx_domain(std::uint32_t place) { return place >> 16; }
constexpr std::uint16_t nvtx_level(std::uint32_t place) { return place & 0xffff; }

struct NvtxDetails {
  double payload = std::numeric_limits<double>::quiet_NaN();
  std::uint32_t category = 0;
  // The rest is NCCL's. Its ranks are ranks in the communicator.
  std::int32_t peer = -1;
  std::uint64_t comm = 0;
  std::int64_t bytes = -1;
  std::int32_t root = -1;
  std::int32_t comm_rank = -1;
  std::int32_t comm_size = -1;
  std::int32_t local_devices = -1;  // of ncclCommInitAll
  std::int32_t split_key = 0, unused = 0;
};
static_assert(sizeof(NvtxDetails) == 56);

struct NvtxDefinition {
  RecordHeader header;
  std::uint64_t category;
};

}  // namespace rankscope::wire
