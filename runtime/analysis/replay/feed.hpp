// Gives a table's rows while a second thread reads the next ones.
#pragma once

#include <algorithm>
#include <future>
#include <mutex>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

// Clock error can put a send after its receive, when the receiver has already moved on.
inline std::int64_t due_ns(const MessageRow& message) {
  return std::min(message.send_ns, message.recv_ns - 1);
}

// HDF5 takes one thread at a time. So feeds share `reading`, and nothing else may read meanwhile.
template <typename Row>
class Feed {
 public:
  Feed(const Reader& reader, const Selection& selection, std::mutex& reading)
      : rows_(reader, selection, [this](double share) { share_read_ = share; }),
        reading_(reading) {}

  // Call it once all feeds have been made.
  void start(Progress progress = {}) {
    progress_ = std::move(progress);
    read_ahead();
    swap_batches();
  }
  // Null at the end.
  [[nodiscard]] const Row* front() const {
    return next_ < batch_.size() ? &batch_[next_] : nullptr;
  }
  void pop() {
    if (++next_ == batch_.size()) swap_batches();
  }

 private:
  void swap_batches() {
    read_.get();
    batch_.swap(ahead_);
    next_ = 0;
    if (progress_) progress_(share_read_);
    if (!batch_.empty()) read_ahead();
  }

  void read_ahead() {
    constexpr std::size_t kBatchRows = 1 << 16;
    read_ = std::async(std::launch::async, [this] {
      ahead_.clear();
      const std::lock_guard lock(reading_);
      while (!has_ended_ && ahead_.size() < kBatchRows) {
        const Row* row = rows_.next();
        has_ended_ = row == nullptr;
        if (!has_ended_) ahead_.push_back(*row);
      }
      if constexpr (std::is_same_v<Row, MessageRow>) {
        if (!std::ranges::is_sorted(ahead_, {}, due_ns))
          std::ranges::stable_sort(ahead_, {}, due_ns);
      }
    });
  }

  Scan<Row> rows_;
  std::mutex& reading_;
  Progress progress_;
  double share_read_ = 0;
  bool has_ended_ = false;
  std::vector<Row> batch_, ahead_;
  std::size_t next_ = 0;
  std::future<void> read_;  // It is last, so that its thread ends before the rest is destroyed.
};

}  // namespace rankscope::analysis
