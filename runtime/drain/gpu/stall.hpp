#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "runtime/drain/process.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::drain {

constexpr std::string_view kWhyIncomplete =
    "CUPTI gave them without times, as it does for GPU work that has not finished";

// The work that a forced flush found unfinished. CUPTI gives it no times, and never mentions it
// again. Only the oldest says what the GPU was stuck in: the rest may be queued behind it.
class Stall {
 public:
  explicit Stall(Process& process) : process_(process) {}

  // `work` starts at its launch, and `flushed_ns` is when it was found unfinished.
  void add_unfinished(const spool::Event& work, std::int64_t flushed_ns) {
    flushed_ns_ = std::max(flushed_ns_, flushed_ns);
    oldest_start_ns_ = last_work_ns_;
    unfinished_ = oldest_ ? unfinished_ + 1 : 1;
    if (!oldest_ || work.start_ns >= newest_.start_ns) newest_ = work;
    if (!oldest_ || work.start_ns < oldest_->start_ns) {
      if (std::exchange(oldest_, work)) lose();
    } else {
      lose();
    }
  }

  // Work that starts after the flush, or a wait that ends after it, shows that the GPU went on.
  void add_finished(const spool::Event& event, bool ran_on_gpu) {
    const std::int64_t end_ns = event.start_ns + event.duration_ns;
    if (ran_on_gpu) last_work_ns_ = std::max(last_work_ns_, end_ns);
    if (!oldest_) return;
    if (ran_on_gpu && end_ns <= flushed_ns_) oldest_start_ns_ = std::max(oldest_start_ns_, end_ns);
    const std::int64_t moved_ns = ran_on_gpu ? event.start_ns : end_ns;
    if (moved_ns > flushed_ns_) resumed_ns_ = std::min(resumed_ns_, moved_ns);
  }

  // Between passes, when all the records of a buffer have come.
  void settle() {
    if (!oldest_ || resumed_ns_ == INT64_MAX) return;
    oldest_->start_ns =
        std::min({std::max(oldest_->start_ns, oldest_start_ns_), flushed_ns_, resumed_ns_});
    oldest_->duration_ns = resumed_ns_ - oldest_->start_ns;
    process_.emit(*std::exchange(oldest_, {}), Nesting::kApart);
    process_.note("gpu-stalled",
                  "GPU work finished after gpu-stall had given up on it, so it is shown from the "
                  "work before it until the work after it");
    resumed_ns_ = INT64_MAX;
  }

  // At the process's end. True if the GPU never went on. A fault takes the times of earlier work
  // with it, so then the oldest work need not be what the GPU was in.
  bool finish(bool has_faulted) {
    settle();
    if (!oldest_) return false;
    lose();
    if (!has_faulted) process_.add_pending({.name = oldest_->name, .posted_ns = oldest_->start_ns});
    return true;
  }

  // What is known of the work that caused a fault.
  [[nodiscard]] std::string suspects() const {
    if (!oldest_) return "";
    const auto name = [&](const spool::Event& work) {
      return os::without_parameters(process_.recording().catalog().names[work.name].text);
    };
    if (unfinished_ == 1) return "; it was in " + name(*oldest_);
    return fmt::format("; it was in one of the last {} pieces of work, which end with {}",
                       unfinished_, name(newest_));
  }

  [[nodiscard]] std::int64_t last_work_ns() const { return last_work_ns_; }

 private:
  void lose() { process_.lose(1, "cupti-incomplete", kWhyIncomplete); }

  Process& process_;
  std::optional<spool::Event> oldest_;
  spool::Event newest_;
  std::int64_t unfinished_ = 0;
  std::int64_t flushed_ns_ = 0, oldest_start_ns_ = 0, resumed_ns_ = INT64_MAX, last_work_ns_ = 0;
};

}  // namespace rankscope::drain
