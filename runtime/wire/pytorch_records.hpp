// The PyTorch source's records. The agent infers the steps from them.
#pragma once

#include <cstdint>

#include "runtime/wire/layout.hpp"

namespace rankscope::wire::pytorch {

enum Kind : std::uint8_t {
  kRangeBegin = kFirstPyTorchKind,  // IdRecord; tail: the name
  kRangeEnd,                        // IdRecord
  kBackwardBegin,                   // RecordHeader, as are all that say no more
  kBackwardEnd,
  kCompileBegin,
  kCompileEnd,
  kSaveBegin,
  kSaveEnd,
  kVersion,    // tail: text
  kGroup,      // GroupRecord; tail: text that is the same on all its members, a space, its name
  kPost,       // PostRecord; value: the row of kGlooCalls
  kWaitBegin,  // IdRecord, of the work
  kWaitEnd,
  kNodeBegin,  // These two come only once a backward pass has posted a collective.
  kNodeEnd,
};

enum Flag : std::uint8_t {
  kWithoutGradients = 1,  // kRangeBegin
  kExhausted = 2,         // kRangeEnd: the loader had no more batches
};

constexpr std::string_view kLoaderRange = "enumerate(DataLoader)#";
constexpr std::string_view kOptimizerRange = "Optimizer.step#";

struct IdRecord {
  RecordHeader header;
  std::uint64_t id;
};

struct GroupRecord {
  RecordHeader header;
  std::uint64_t group;
  std::int32_t rank, size;
};

struct PostRecord {
  RecordHeader header;
  std::uint64_t start_ticks, group, work;
};

}  // namespace rankscope::wire::pytorch
