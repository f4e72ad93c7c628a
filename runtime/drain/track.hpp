#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/drain/allowance.hpp"
#include "runtime/spool/event.hpp"

namespace rankscope::drain {

// A host thread or a GPU stream.
class Track {
 public:
  Track(int index, std::int64_t id) : index_(index), id_(id) {}

  [[nodiscard]] int index() const { return index_; }  // row of Catalog::tracks
  [[nodiscard]] std::int64_t id() const { return id_; }

  // The innermost range that is open, as of the record being decoded. NVTX's and PyTorch's form
  // two trees, so that neither changes the other's paths. PyTorch's count only outside NVTX's.
  [[nodiscard]] int phase() const { return phase_; }
  [[nodiscard]] int nvtx_phase() const { return nvtx_phase_; }
  [[nodiscard]] int outer_phase() const { return outer_phase_; }
  void set_phase(int phase, std::int64_t time_ns) {
    nvtx_phase_ = phase;
    if (phase == kNone) phase = outer_phase_;
    if (keeps_history_) {
      if (end_ - begin_ > mask_ || end_ == 0) [[unlikely]] {
        make_room();
      }
      changed_ns_ = std::max(changed_ns_, time_ns);
      history_[end_++ & mask_] = {changed_ns_, phase};
    }
    phase_ = phase;
  }
  void set_outer_phase(int phase, std::int64_t time_ns) {
    if (phase != std::exchange(outer_phase_, phase)) set_phase(nvtx_phase_, time_ns);
  }

  // The same for an earlier time, for CUPTI records and samples, which come late. It is
  // remembered only after keep_history(), and for a bounded number of changes.
  [[nodiscard]] int phase_at(std::int64_t time_ns) const;
  void keep_history() { keeps_history_ = true; }
  void forget_history_before(std::int64_t time_ns);

 private:
  struct Change {
    std::int64_t time_ns;
    int phase;
  };

  [[nodiscard]] const Change& change(std::size_t number) const { return history_[number & mask_]; }
  // The first from `first` to `last` that is later than the time, or `last`.
  [[nodiscard]] std::size_t first_after(std::int64_t time_ns, std::size_t first,
                                        std::size_t last) const;
  [[gnu::noinline]] void make_room();
  void resize_history(std::size_t size);

  int index_;
  std::int64_t id_;
  int phase_ = kNone, nvtx_phase_ = kNone, outer_phase_ = kNone;
  bool keeps_history_ = false;
  std::vector<Change> history_;  // a ring, of the changes numbered from begin_ to end_
  std::size_t mask_ = 0, begin_ = 0, end_ = 0;
  std::int64_t changed_ns_ = 0;
  Allowance<Change, 64UL << 20> allowance_;
  mutable std::size_t last_asked_ = 0;
};

}  // namespace rankscope::drain
