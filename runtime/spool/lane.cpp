#include "runtime/spool/lane.hpp"

namespace rankscope::spool {
namespace {

// Fewer take less room as rows.
constexpr std::size_t kFewestInStrand = 16;
// A block is ended early, so that the strands that are still open will mostly fit in it too.
constexpr std::size_t kNearlyFullBytes = codec::kStreamBytes / 4 * 3;

}  // namespace

Lane::Lane() { open_.fill(&unused_); }

bool Lane::is_nearly_full() const {
  return block_.encoder.full(kNearlyFullBytes) || strand_bytes_ >= kNearlyFullBytes ||
         block_.header.rows >= kMaxBlockRows / 4 * 3;
}

void Lane::add(const Event& event) {
  if (event.start_ns <= stragglers_end_ns_) [[unlikely]] {
    return add_straggler(event);
  }
  block_.add(event);
  if (is_nearly_full()) flush();
}

void Lane::begin_strand(const Series& series, const Occurrence& it, Numbering numbering) {
  Open*& open = open_[series.id % kSlots];
  if (open == &unused_) open = made_.emplace_back(std::make_unique<Open>()).get();
  if (open->series_id != 0) finish(*open);
  if (it.start_ns <= stragglers_end_ns_) return add_straggler(it.of(series.common));
  open->series_id = series.id;
  open->first = it.of(series.common);
  open->last_start_ns = it.start_ns;
  open->last_number = number_of(it, numbering);
  open->latest_ns = kNever;
  open->strand.numbering = numbering;
}

void Lane::finish(Open& open) {
  move_to_block(open);
  if (is_nearly_full()) flush();
}

void Lane::make_room() {
  if (block_.encoder.full() || strand_bytes_ >= codec::kStreamBytes ||
      block_.header.rows + 1 + Strand::kMaxEvents > kMaxBlockRows) {
    store_block(false);
  }
}

void Lane::move_to_block(Open& open) {
  Strand& strand = open.strand;
  make_room();
  const std::uint32_t row = block_.encoder.rows();
  block_.add(open.first);
  if (strand.events >= kFewestInStrand) {
    strand_bytes_ = strand.pack(strands_.data() + strand_bytes_, row) - strands_.data();
    block_.count(open.first, strand.events, open.latest_ns);
  } else {
    for (std::size_t index = 0; index < strand.events; ++index) {
      strand.advance(open.first, index);
      make_room();
      block_.add(open.first);
    }
  }
  open.series_id = strand.events = 0;
}

void Lane::store_block(bool is_last) {
  block_.pack({strands_.data(), std::exchange(strand_bytes_, 0)});
  store(block_, is_last);
}

void Lane::flush() {
  for (const auto& open : made_) {
    if (open->series_id != 0) move_to_block(*open);
  }
  store_block(true);
}

}  // namespace rankscope::spool
