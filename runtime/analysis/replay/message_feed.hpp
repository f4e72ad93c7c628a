// Gives the rows of /messages in the order in which they were sent.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

class MessageFeed {
 public:
  explicit MessageFeed(const Profile& profile)
      : rows_(profile.reader,
              profile.select(columns(&MessageRow::send_ns, &MessageRow::post_ns,
                                     &MessageRow::recv_ns, &MessageRow::send_track,
                                     &MessageRow::recv_track, &MessageRow::bytes))) {
    refill();
  }

  // Clock error can put a send after its receive, when the receiver has already moved on.
  static std::int64_t due_ns(const MessageRow& message) {
    return std::min(message.send_ns, message.recv_ns - 1);
  }

  // Null at the end.
  [[nodiscard]] const MessageRow* front() const {
    return next_ < batch_.size() ? &batch_[next_] : nullptr;
  }
  void pop() {
    if (++next_ == batch_.size()) refill();
  }

 private:
  void refill() {
    batch_.clear();
    next_ = 0;
    while (batch_.size() < kBatchRows) {
      const MessageRow* message = rows_.next();
      if (message == nullptr) break;
      batch_.push_back(*message);
    }
    if (!std::ranges::is_sorted(batch_, {}, due_ns)) std::ranges::stable_sort(batch_, {}, due_ns);
  }

  static constexpr std::size_t kBatchRows = 1 << 16;

  Scan<MessageRow> rows_;
  std::vector<MessageRow> batch_;
  std::size_t next_ = 0;
};

}  // namespace rankscope::analysis
