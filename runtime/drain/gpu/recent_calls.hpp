#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/spool/event.hpp"

namespace rankscope::drain {

// What the work that a CUDA call set off needs to know of it.
struct CudaCall {
  std::uint32_t id = 0;  // CUPTI's correlation id, which is never 0
  std::int32_t name = 0, track = 0;
  std::int32_t phase = kNone;
  std::int32_t work_phase = kNone;  // the main thread's, where the caller has none
  std::int64_t correlation = kNone;
  std::int64_t start_ns = 0;
  bool is_poll = false;
};

// The last `capacity` calls at least, by id. Nothing says when a call's last work has come, since a
// graph launch has any amount, so calls are forgotten by age: a whole generation at a time.
class RecentCalls {
 public:
  explicit RecentCalls(std::size_t capacity) : capacity_(capacity) {}

  CudaCall* find(std::uint32_t id) {
    CudaCall* call = young_.find(id);
    return call != nullptr ? call : old_.find(id);
  }

  void add(const CudaCall& call) {
    if (young_.calls.size() == capacity_) {
      std::swap(young_, old_);
      young_.calls.clear();
      std::ranges::fill(young_.newest, kNoCall);
      young_.largest_id = 0;
    }
    if (young_.newest.empty()) young_.newest.assign(capacity_, kNoCall);
    std::int32_t& newest = young_.bucket(call.id);
    young_.calls.push_back({call, newest});
    newest = static_cast<std::int32_t>(young_.calls.size() - 1);
    young_.largest_id = std::max(young_.largest_id, call.id);
  }

 private:
  static constexpr std::int32_t kNoCall = -1;

  struct Entry {
    CudaCall call;
    std::int32_t older;  // in the same bucket
  };

  // Ids mostly rise, so neighbours share cache lines and a new id is ruled out by one comparison.
  struct Generation {
    std::int32_t& bucket(std::uint32_t id) {
      return newest[(id + (id >> 13)) & (newest.size() - 1)];
    }

    CudaCall* find(std::uint32_t id) {
      if (id == 0 || id > largest_id) return nullptr;
      for (std::int32_t place = bucket(id); place != kNoCall; place = calls[place].older) {
        if (calls[place].call.id == id) return &calls[place].call;
      }
      return nullptr;
    }

    std::vector<Entry> calls;
    std::vector<std::int32_t> newest;
    std::uint32_t largest_id = 0;
  };

  std::size_t capacity_;  // a power of two
  Generation young_, old_;
};

}  // namespace rankscope::drain
