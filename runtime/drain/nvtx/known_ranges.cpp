#include "runtime/drain/nvtx/known_ranges.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::drain {
namespace {

// Of the text's two ends. The record has text.
std::uint64_t hash_of_push(const Track& thread, const RingRecord& push) {
  constexpr std::uint64_t kMixer = 0x9e3779b97f4a7c15;
  const std::uint64_t first = word_at(push.bytes.data() + sizeof(wire::RecordHeader));
  const std::uint64_t last = word_at(push.bytes.data() + push.bytes.size() - sizeof(std::uint64_t));
  return ((first + thread.index()) * kMixer + thread.nvtx_phase() + last + (last >> 32)) * kMixer;
}

}  // namespace

bool KnownRanges::could_be_known(const RingRecord& push) {
  return push.header.flags == 0 && push.bytes.size() > sizeof(wire::RecordHeader) &&
         push.bytes.size() <= sizeof(wire::RecordHeader) + sizeof(Known::text);
}

const KnownRanges::Known* KnownRanges::find(const Track& thread, const RingRecord& push) const {
  return known_.find(hash_of_push(thread, push), [&](const Known& known) {
    std::uint64_t differences = known.first_word ^ word_at(push.bytes.data());
    const std::uint64_t* word = known.text.data();
    for (std::size_t at = sizeof(wire::RecordHeader); at < push.bytes.size(); at += sizeof *word)
      differences |= *word++ ^ word_at(push.bytes.data() + at);
    return differences == 0 && known.phase == thread.nvtx_phase() && known.track == thread.index();
  });
}

bool KnownRanges::push(Track& thread, RangeStack& stack, const RingRecord& record) {
  const Known* known = could_be_known(record) ? find(thread, record) : nullptr;
  if (known == nullptr || stack.size() == std::min(stack.capacity(), kMaxRangeDepth)) [[unlikely]] {
    return false;
  }
  // A range at its level or above has lost its pop.
  const auto outer = std::find_if(stack.rbegin(), stack.rend(), [&](const NvtxRange& range) {
    return range.domain == known->range.domain;
  });
  if (outer != stack.rend() && outer->level >= known->range.level) [[unlikely]] {
    return false;
  }
  stack.push_back(known->range);
  stack.back().event.start_ns = record.time_ns;
  thread.set_phase(known->range.inner_phase, record.time_ns);
  return true;
}

bool KnownRanges::pop(Track& thread, RangeStack& stack, const RingRecord& record) {
  const Series* series = stack.empty() ? nullptr : stack.back().series.get();
  if (series == nullptr || record.header.flags != 0) [[unlikely]] {
    return false;
  }
  const NvtxRange& range = stack.back();
  // A range whose parent has closed before it has moved to another phase.
  if (record.header.value != wire::nvtx_place(range.domain, range.level) ||
      range.event.phase != series->common.phase) [[unlikely]] {
    return false;
  }
  const std::int64_t start_ns = range.event.start_ns;
  process_.emit(*series, {start_ns, std::max(record.time_ns, start_ns) - start_ns});
  thread.set_phase(series->common.phase, record.time_ns);
  stack.pop_back();
  return true;
}

[[gnu::flatten, gnu::hot]] bool KnownRanges::decode(Track& thread, RangeStack& stack,
                                                    RecordRun& run, RingRecord& other) {
  known_.refresh();
  RecordRun own = run;  // which can stay in registers
  bool has_other = false;
  for (RingRecord record{}; own.take(record, wire::kFirstNvtxKind);) {
    const std::uint8_t kind = record.header.kind;
    if (!(kind == wire::kNvtxPop ? pop(thread, stack, record)
                                 : kind == wire::kNvtxPush && push(thread, stack, record)))
        [[unlikely]] {
      other = record;
      has_other = true;
      break;
    }
  }
  run.place = own.place;
  run.latest_ns = own.latest_ns;
  return has_other;
}

void KnownRanges::remember(const Track& thread, const NvtxRange& range, const RingRecord& push) {
  if (!could_be_known(push) || !std::isnan(range.event.payload) ||
      !known_.has_met(hash_of_push(thread, push)) || find(thread, push) != nullptr ||
      process_.window().is_captured_range(process_.recording().catalog().names[range.opened_as])) {
    return;
  }
  Known& known = known_.add(hash_of_push(thread, push));
  known = {0, thread.nvtx_phase(), thread.index(), {}, range, {{range.event}}};
  std::memcpy(&known.first_word, &push.header, sizeof known.first_word);
  const std::string_view text = push.tail<wire::RecordHeader>();
  std::memcpy(known.text.data(), text.data(), text.size());
  process_.begin_series(known.series);
  known.range.series = SeriesRef(known.series);
}

}  // namespace rankscope::drain
