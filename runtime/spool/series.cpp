#include "runtime/spool/series.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/spool/row_codec.hpp"

namespace rankscope::spool {
namespace {

// The compiler gives these the vector instructions that every x86-64 and AArch64 has.
using SignedLanes = std::int32_t __attribute__((vector_size(16)));
using Lanes = std::uint32_t __attribute__((vector_size(16)));
constexpr std::size_t kLanes = 4;
constexpr unsigned kLaneBits = 32;

using Column = std::array<std::int32_t, Strand::kMaxEvents>;

template <typename Value>
Value load(const void* place) {
  Value value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <typename Value>
void store(char*& out, Value value) {
  std::memcpy(out, &value, sizeof value);
  out += sizeof value;
}

char* pack_column(char* out, Column& column, std::size_t count) {
  for (; count % kLanes != 0; ++count) column[count] = column[0];
  const auto each = [&](auto visit) {
#pragma GCC unroll 4
    for (std::size_t at = 0; at < count; at += kLanes) visit(load<SignedLanes>(&column[at]));
  };
  const auto any_bits = [&](auto change) {
    SignedLanes bits{};
    each([&](SignedLanes values) { bits |= change(values); });
    return static_cast<std::uint32_t>(bits[0] | bits[1] | bits[2] | bits[3]);
  };
  std::int32_t least = column[0];
  unsigned width = 0;
  if (any_bits([&](SignedLanes values) { return values ^ least; }) != 0) {
    auto lowest = load<SignedLanes>(column.data());
    each([&](SignedLanes values) { lowest = values < lowest ? values : lowest; });
    least = std::min({lowest[0], lowest[1], lowest[2], lowest[3]});
    width = std::bit_width(any_bits([&](SignedLanes values) { return values - least; }));
  }
  store(out, least);
  store(out, static_cast<std::uint8_t>(width));
  if (width == 0) return out;

  Lanes word{};
  unsigned used = 0;
  each([&](SignedLanes values) {
    const auto above = std::bit_cast<Lanes>(values - least);
    word |= above << used;
    used += width;
    if (used < kLaneBits) return;
    store(out, word);
    used -= kLaneBits;
    word = above >> (width - used);
  });
  if (used != 0) store(out, word);
  return out;
}

std::string_view take_bytes(std::string_view& frame, std::size_t count) {
  if (frame.size() < count) throw Damaged("a strand runs past the end of its block");
  const std::string_view bytes = frame.substr(0, count);
  frame.remove_prefix(count);
  return bytes;
}

template <typename Value>
Value take_value(std::string_view& frame) {
  return load<Value>(take_bytes(frame, sizeof(Value)).data());
}

void unpack_column(std::string_view& frame, Column& column, std::size_t count) {
  const auto least = take_value<std::uint32_t>(frame);
  const unsigned width = take_value<std::uint8_t>(frame);
  if (width >= kLaneBits) throw Damaged("a strand's values are too wide");
  Lanes word{};
  unsigned left = 0;
  for (std::size_t at = 0; at < count; at += kLanes) {
    Lanes above = word;
    if (left < width) {
      word = take_value<Lanes>(frame);
      above |= word << left;
      word >>= width - left;
      left += kLaneBits - width;
    } else {
      word >>= width;
      left -= width;
    }
    const Lanes values = (above & ((1U << width) - 1)) + least;
    std::memcpy(&column[at], &values, sizeof values);
  }
}

void skip_column(std::string_view& frame, std::size_t count) {
  take_value<std::uint32_t>(frame);
  const std::size_t lane_bits = take_value<std::uint8_t>(frame) * ((count + kLanes - 1) / kLanes);
  take_bytes(frame, (lane_bits + kLaneBits - 1) / kLaneBits * sizeof(Lanes));
}

}  // namespace

void Strand::advance(Event& event, std::size_t index) const {
  codec::add(event.start_ns, steps[kStart][index]);
  event.duration_ns = steps[kDuration][index];
  event.bytes = std::int64_t{steps[kBytes][index]} - 1;
  if (numbering == Numbering::kCollective) {
    codec::add(event.sequence, steps[kNumber][index]);
  } else if (numbering != Numbering::kNone) {
    codec::add(event.message_index, steps[kNumber][index]);
  }
  if (numbering != Numbering::kReceive) return;
  event.received_ns = event.start_ns;
  codec::add(event.received_ns, event.duration_ns + steps[kReceipt][index]);
}

char* Strand::pack(char* out, std::uint32_t row) {
  store(out, row);
  store(out, numbering);
  store(out, static_cast<std::uint8_t>(events));
  for (int step = 0; step < steps_of(numbering); ++step)
    out = pack_column(out, steps[step], events);
  return out;
}

void unpack_strands(std::string_view frame, std::vector<Event>& rows, std::size_t limit,
                    const SeriesFilter& is_wanted) {
  const std::size_t first_rows = rows.size();
  for (Strand strand; !frame.empty();) {
    const auto row = take_value<std::uint32_t>(frame);
    strand.numbering = take_value<Numbering>(frame);
    strand.events = take_value<std::uint8_t>(frame);
    if (row >= first_rows || strand.numbering > Numbering::kReceive ||
        strand.events > Strand::kMaxEvents || rows.size() + strand.events > limit) {
      throw Damaged("a strand makes no sense");
    }
    if (is_wanted && !is_wanted(rows[row])) {
      for (int step = 0; step < Strand::steps_of(strand.numbering); ++step)
        skip_column(frame, strand.events);
      continue;
    }
    for (int step = 0; step < Strand::steps_of(strand.numbering); ++step)
      unpack_column(frame, strand.steps[step], strand.events);
    Event event = rows[row];
    for (std::size_t index = 0; index < strand.events; ++index) {
      strand.advance(event, index);
      rows.push_back(event);
    }
  }
}

}  // namespace rankscope::spool
