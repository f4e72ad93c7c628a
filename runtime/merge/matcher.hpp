// Pairs sends with receives. Most pairs are close in time, so they meet in a small table on the
// writer that holds that stretch of the timeline. Ends that do not are sorted by destination across
// all writers, which brings every remaining pair together.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/merge/rows.hpp"
#include "runtime/merge/writer_group.hpp"
#include "runtime/sort/sorter.hpp"

namespace rankscope::merge {

class Matcher {
 public:
  Matcher(sort::Sorter<MessageEnd>& unpaired, sort::Sorter<SortedMessage>& messages)
      : unpaired_(unpaired), messages_(messages) {}

  // The row must have a role.
  void add(const SortedEvent& row);
  // After the last add(): gives up on the ends that still wait.
  void flush();

  // Collective. Takes this writer's slice of one round of the unpaired ends.
  void pair_sorted(WriterGroup& group, const sort::Ordering<MessageEnd>& ends);

  [[nodiscard]] std::int64_t sends() const { return sends_; }
  [[nodiscard]] std::int64_t receives() const { return receives_; }

 private:
  bool pair(const MessageEnd& send, const MessageEnd& receive);

  sort::Sorter<MessageEnd>& unpaired_;
  sort::Sorter<SortedMessage>& messages_;
  std::vector<MessageEnd> waiting_;
  MessageEnd last_sorted_;
  std::int64_t sends_ = 0, receives_ = 0;
};

}  // namespace rankscope::merge
