#include "runtime/spool/lane.hpp"

namespace rankscope::spool {

void Lane::add(const Event& event) {
  add(event, static_cast<std::uint8_t>(Layout<Event>::kind(event)), 0);
}

void Lane::add_first(const Series& series, const Occurrence& it) {
  add(it.of(series.common), static_cast<std::uint8_t>(series.id), series.id);
}

[[gnu::flatten]] void Lane::add(const Event& event, std::uint8_t slot, std::uint64_t series_id) {
  if (event.start_ns <= stragglers_end_ns_) [[unlikely]] {
    return add_straggler(event);
  }
  slot_owners_[slot] = series_id;
  block_.add(event, slot);
  if (block_.encoder.full()) flush();
}

void Lane::pack() {
  if (block_.encoder.rows() != 0) slot_owners_.fill(0);
  block_.pack();
}

}  // namespace rankscope::spool
