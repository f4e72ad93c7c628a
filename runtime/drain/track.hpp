#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "runtime/spool/event.hpp"

namespace rankscope::drain {

// A host thread or a GPU stream.
class Track {
 public:
  Track(int index, std::int64_t id) : index_(index), id_(id) {}
  Track(const Track&) = delete;
  Track& operator=(const Track&) = delete;
  ~Track() { node_changes_ -= history_.size(); }

  [[nodiscard]] int index() const { return index_; }  // row of Catalog::tracks
  [[nodiscard]] std::int64_t id() const { return id_; }

  // The innermost range that is open, as of the record being decoded. NVTX's and PyTorch's form
  // two trees, so that neither changes the other's paths. PyTorch's count only outside NVTX's.
  [[nodiscard]] int phase() const { return phase_; }
  [[nodiscard]] int nvtx_phase() const { return nvtx_phase_; }
  [[nodiscard]] int outer_phase() const { return outer_phase_; }
  void set_phase(int phase, std::int64_t time_ns);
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

  int index_;
  std::int64_t id_;
  int phase_ = kNone, nvtx_phase_ = kNone, outer_phase_ = kNone;
  bool keeps_history_ = false;
  std::deque<Change> history_;
  static inline std::size_t node_changes_ = 0;  // in all histories; the drain has one thread
  mutable std::size_t last_asked_ = 0;
};

}  // namespace rankscope::drain
