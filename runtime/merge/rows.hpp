// The rows that writers sort, in the profile's own times and numbers. Each has an order, `lead()`,
// a number that never falls along that order, and a Layout for its time in scratch files. Orders
// leave no tie that depends on which writer read a row, so any number of writers gives one result.
#pragma once

#include <cstdint>

#include <tuple>

#include "runtime/spool/format.hpp"

namespace rankscope::merge {

constexpr std::uint64_t lead_of(std::int64_t value) { return value ^ std::uint64_t{1} << 63; }

struct SortedEvent : spool::Event {
  std::int32_t rank = kNone;
  std::uint32_t block = 0;  // of its spool: with a stable sort, this keeps the recorded order

  [[nodiscard]] std::uint64_t lead() const { return lead_of(start_ns); }
  // Of two events that start together, the longer may enclose the other.
  bool operator<(const SortedEvent& other) const {
    if (start_ns != other.start_ns) return start_ns < other.start_ns;
    return std::tie(rank, other.duration_ns, track, block) <
           std::tie(other.rank, duration_ns, other.track, other.block);
  }

  [[nodiscard]] EventRow row() const {
    return {.start_ns = start_ns,
            .duration_ns = duration_ns,
            .rank = rank,
            .track = track,
            .name = name,
            .phase = phase,
            .bytes = bytes,
            .peer = peer,
            .tag = tag,
            .comm = comm,
            .sequence = sequence,
            .correlation = correlation,
            .calls = calls,
            .flag_bits = flags & spool::kUnfinished,
            .kernel_config = kernel_config(),
            .payload = payload,
            .site = site()};
  }
};

// A send or a receive. In order, a send comes just before its receive.
struct MessageEnd {
  std::int64_t index = 0, start_ns = 0, received_ns = 0, bytes = 0;
  std::int32_t dest = 0, source = 0, comm = 0, tag = 0, track = 0;
  spool::MessageRole role = spool::MessageRole::kNeither;

  [[nodiscard]] auto message() const { return std::tie(dest, source, comm, tag, index); }
  [[nodiscard]] std::uint64_t channel_hash() const {
    constexpr std::uint64_t kMix = 0x9E3779B97F4A7C15;
    return ((((dest * kMix + source) * kMix + comm) * kMix + tag) * kMix) >> 32;
  }
  // By destination, then scattered, since a radix sort cannot take the whole key.
  [[nodiscard]] std::uint64_t lead() const {
    return std::uint64_t{1} * dest << 40 | (channel_hash() + index) << 40 >> 24;
  }
  bool operator<(const MessageEnd& other) const {
    if (lead() != other.lead()) return lead() < other.lead();
    if (message() != other.message()) return message() < other.message();
    return std::tie(role, start_ns) < std::tie(other.role, other.start_ns);
  }
};

struct SortedMessage : MessageRow {
  [[nodiscard]] std::uint64_t lead() const { return lead_of(send_ns); }
  [[nodiscard]] auto key() const {
    return std::tie(send_ns, source, dest, post_ns, recv_ns, comm, tag, bytes);
  }
  bool operator<(const SortedMessage& other) const { return key() < other.key(); }
  [[nodiscard]] const MessageRow& row() const { return *this; }
};

// A row of any table of up to eight numbers, ordered by its columns from the first. The tables that
// are seldom large all take this form, so that one copy of the sort serves them.
struct PlainRow {
  std::int64_t first = 0, second = 0, third = 0, fourth = 0, fifth = 0, sixth = 0, seventh = 0,
               eighth = 0;

  template <typename Row>
  static PlainRow of(const Row& row) {
    return row.apply([](auto... cells) {
      return PlainRow{static_cast<std::int64_t>(spool::codec::to_bits(cells))...};
    });
  }
  template <typename Row>
  [[nodiscard]] Row as() const {
    const auto cells = std::bit_cast<std::array<std::uint64_t, 8>>(*this);
    Row row;
    std::size_t column = 0;
    row.apply([&](auto&... own) { ((own = 0, spool::codec::add(own, cells[column++])), ...); });
    return row;
  }

  [[nodiscard]] std::uint64_t lead() const { return lead_of(first); }
  auto operator<=>(const PlainRow&) const = default;  // NOLINT(modernize-use-nullptr)
};

}  // namespace rankscope::merge

namespace rankscope::spool {

template <>
struct Layout<merge::PlainRow> {
  using Row = merge::PlainRow;
  static constexpr auto kTime = &Row::first;
  static constexpr std::tuple kNoisy{};
  static constexpr std::tuple kSteady{&Row::second, &Row::third,   &Row::fourth, &Row::fifth,
                                      &Row::sixth,  &Row::seventh, &Row::eighth};

  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row&) { return 0; }
};

template <>
struct Layout<merge::SortedEvent> : Layout<Event> {
  static constexpr auto kSteady = std::tuple_cat(
      Layout<Event>::kSteady, std::tuple(&merge::SortedEvent::rank, &merge::SortedEvent::block));
  // In order of time, thousands of tracks take turns, and would push each other out of the slots.
  static std::uint32_t kind(const Event& row) { return 4U * row.name + row.track % 4U; }
};

template <>
struct Layout<merge::MessageEnd> {
  using Row = merge::MessageEnd;
  static constexpr auto kTime = &Row::start_ns;
  static constexpr std::tuple kNoisy{&Row::index};
  static constexpr std::tuple kSteady{&Row::bytes, &Row::dest,  &Row::source, &Row::comm,
                                      &Row::tag,   &Row::track, &Row::role};
  static constexpr std::tuple kSparse{&Row::received_ns};
  static std::uint32_t kind(const Row& row) {
    return 2 * row.channel_hash() + static_cast<std::uint32_t>(row.role);
  }
};

template <>
struct Layout<merge::SortedMessage> {
  using Row = merge::SortedMessage;
  static constexpr auto kTime = &Row::send_ns;
  static constexpr std::tuple kNoisy{&Row::post_ns, &Row::recv_ns};
  static constexpr std::tuple kSteady{&Row::bytes, &Row::source,     &Row::dest,      &Row::tag,
                                      &Row::comm,  &Row::send_track, &Row::recv_track};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row& row) { return 37U * row.source + row.dest; }
};

}  // namespace rankscope::spool
