// The ways in which one rank waits for another.
#pragma once

#include <algorithm>
#include <cstdint>

#include "hdf5io/vocabulary/mpi_calls.hpp"

namespace rankscope {

enum class WaitKind : std::uint8_t { kLateArrival, kLateSender, kLateReceiver };

constexpr const char* to_string(WaitKind kind) {
  constexpr const char* kNames[] = {"late-arrival", "late-sender", "late-receiver"};
  return kNames[static_cast<int>(kind)];
}

// Polls that are further apart than this are not one wait.
constexpr std::int64_t kLongestPollGapNs = 200'000'000;
constexpr std::int64_t kSpinningGapNs = 2'000;

// Whether a thread that ran for so long can have done nothing but poll.
constexpr bool is_spinning(double running_ns, std::int64_t inside_ns, std::int64_t polls) {
  return running_ns - static_cast<double>(inside_ns) <=
         std::min(running_ns / 2, static_cast<double>(polls * kSpinningGapNs));
}

// Whether polls are far enough apart for their thread to have slept between them.
constexpr bool may_be_sleeping(std::int64_t between_ns, std::int64_t polls) {
  constexpr std::int64_t kFewestSleeps = 3, kShortestSleepNs = 50'000;
  return polls >= kFewestSleeps && between_ns / polls >= kShortestSleepNs;
}

// Whose data the members of a collective need.
enum class Flow : std::uint8_t { kNone, kAllToAll, kFromRoot, kToRoot, kUnknown };

inline Flow flow_of(std::string_view text, const MpiCall& call) {
  if (text.find("_init") != std::string_view::npos) return Flow::kNone;  // It only defines one.
  if (call.role == "init" || call.role == "finalize") return Flow::kAllToAll;
  if (call.role == "start") return Flow::kUnknown;
  if (call.role != "collective") return Flow::kNone;
  const std::string_view name = call.function;
  if (name == "Bcast" || name.starts_with("Scatter")) return Flow::kFromRoot;
  if (name == "Reduce" || name.starts_with("Gather")) return Flow::kToRoot;
  const bool may_skip_ranks = name == "Scan" || name == "Exscan" || name.starts_with("Neighbor") ||
                              name.starts_with("File_");
  return may_skip_ranks ? Flow::kUnknown : Flow::kAllToAll;
}

}  // namespace rankscope
