// The events of a PyTorch profiler trace, as the library Kineto has written them since 2020.
#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "runtime/import/traces.hpp"

namespace rankscope::importing {

// One element of traceEvents. Every value is kept as its text.
class TraceEvent {
 public:
  enum Field : std::uint8_t {
    kPhase,
    kCategory,
    kName,
    kPid,
    kTid,
    kStart,
    kDuration,
    kFirstArgument,
    kCorrelation = kFirstArgument,
    kDevice,
    kStream,
    kBytes,
    kLabel,
    kGrid,
    kBlock,
    kRegisters,
    kSharedBytes,
    kGraph,
    kCollective,
    kType,
    kElementsIn,
    kElementsOut,
    kGroupSize,
    kGroupName,
    kGroupDescription,
    kGroupRanks,
    kSequence,
    kFieldCount,
  };

  // kFieldCount for a key that is not read.
  static Field field_of(std::string_view key, bool is_argument);

  void clear() { present_ = 0; }
  // The elements of a list are joined by commas.
  void add(Field field, std::string_view text);
  [[nodiscard]] std::string_view operator[](Field field) const {
    return (present_ >> field & 1U) != 0 ? std::string_view(texts_[field]) : std::string_view();
  }
  // Also of "stream 7", as older traces name a thread.
  [[nodiscard]] std::int64_t integer(Field field) const;

 private:
  std::array<std::string, kFieldCount> texts_;
  std::uint32_t present_ = 0;
};

class PytorchTrace {
 public:
  PytorchTrace(Traces& traces, const std::string& name);

  void add(const TraceEvent& event);
  // `header` has the trace's other members.
  void finish(const nlohmann::json& header);

 private:
  void add_metadata(const TraceEvent& event);
  bool describe(const TraceEvent& event, Item& item);
  void describe_kernel(const TraceEvent& event, Item& item);
  void describe_collective(const TraceEvent& event, Item& item);

  Traces& traces_;
  Trace& trace_;
  TracedProcess& process_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::string> labels_;  // by pid and tid, or -1
  std::map<int, std::vector<int>> group_ranks_;
};

}  // namespace rankscope::importing
