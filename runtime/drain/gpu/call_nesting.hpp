#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/drain/process.hpp"

namespace rankscope::drain {

// Emits one thread's CUDA calls so that no time counts twice as self time. A driver call may lie
// inside a runtime call, and CUPTI's overhead inside either. Their records come close together, but
// in either order.
class CallNesting {
 public:
  // A call can lie only inside one of a lower `depth`.
  void emit(Process& process, const spool::Event& event, int depth) {
    Call call{event.start_ns, event.start_ns + event.duration_ns, event.name, event.phase, depth};
    if (call.start_ns < latest_end_ns_) {
      if (const Call* outer = find_outer(call)) {
        process.subtract_self_time(outer->name, event.duration_ns);
        call.charged_to = outer->name;
        call.outer_depth = outer->depth;
      }
      adopt_inner(process, call);
    }
    const bool is_nested = call.charged_to != kNone;
    process.emit(event, is_nested ? Nesting::kApart : Nesting::kInsidePhase);
    latest_end_ns_ = std::max(latest_end_ns_, call.end_ns);
    recent_[count_++ % recent_.size()] = call;
  }

 private:
  struct Call {
    std::int64_t start_ns = 0, end_ns = -1;
    int name = 0, phase = kNone, depth = 0;
    int charged_to = kNone;  // the name whose self time it came out of; else its phase's
    int outer_depth = -1;

    [[nodiscard]] bool holds(const Call& other) const {
      return depth < other.depth && start_ns <= other.start_ns && other.end_ns <= end_ns;
    }
  };

  [[nodiscard]] const Call* find_outer(const Call& call) const {
    const Call* outer = nullptr;
    for (const Call& each : recent_) {
      if (each.holds(call) && (outer == nullptr || each.depth > outer->depth)) outer = &each;
    }
    return outer;
  }

  void adopt_inner(Process& process, const Call& call) {
    for (Call& inner : recent_) {
      if (!call.holds(inner) || inner.outer_depth >= call.depth) continue;
      const std::int64_t duration_ns = inner.end_ns - inner.start_ns;
      int payer = inner.charged_to;
      if (payer == kNone && inner.phase != kNone) {
        payer = process.recording().catalog().phases[inner.phase].name;
      }
      if (payer != kNone) process.subtract_self_time(payer, -duration_ns);
      process.subtract_self_time(call.name, duration_ns);
      inner.charged_to = call.name;
      inner.outer_depth = call.depth;
    }
  }

  std::array<Call, 16> recent_;
  std::size_t count_ = 0;
  std::int64_t latest_end_ns_ = 0;
};

}  // namespace rankscope::drain
