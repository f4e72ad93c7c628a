// The rows that writers sort, in the profile's own times and numbers. Each has an order, `lead()`,
// a number that never falls along that order, and a Layout for its time in scratch files. Orders
// leave no tie that depends on which writer read a row, so any number of writers gives one result.
#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

#include "runtime/spool/format.hpp"

namespace rankscope::merge {

constexpr std::uint64_t lead_of(std::int64_t value) { return value ^ std::uint64_t{1} << 63; }

struct TimelineRow : spool::Event {
  std::int32_t rank = spool::kNone;
  std::uint32_t block = 0;  // of its spool: with a stable sort, this keeps the recorded order

  [[nodiscard]] std::uint64_t lead() const { return lead_of(start_ns); }
  // Of two events that start together, the longer may enclose the other.
  bool operator<(const TimelineRow& other) const {
    if (start_ns != other.start_ns) return start_ns < other.start_ns;
    return std::tie(rank, other.duration_ns, track, block) <
           std::tie(other.rank, duration_ns, other.track, other.block);
  }

  static constexpr std::string_view kTable = "timeline";
  static constexpr std::string_view kColumns =
      "start_ns duration_ns rank track name phase bytes peer tag comm sequence correlation calls "
      "flag_bits kernel_config payload";
  static constexpr auto members() {
    using Row = TimelineRow;
    return std::tuple(&Row::start_ns, &Row::duration_ns, &Row::rank, &Row::track, &Row::name,
                      &Row::phase, &Row::bytes, &Row::peer, &Row::tag, &Row::comm, &Row::sequence,
                      &Row::correlation, &Row::calls, &Row::flags, &Row::kernel_config,
                      &Row::payload);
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

struct MessageRow {
  std::int64_t send_ns = 0, post_ns = 0, recv_ns = 0, bytes = 0;
  std::int32_t source = 0, dest = 0, tag = 0, comm = 0, send_track = 0, recv_track = 0;

  [[nodiscard]] std::uint64_t lead() const { return lead_of(send_ns); }
  [[nodiscard]] auto key() const {
    return std::tie(send_ns, source, dest, post_ns, recv_ns, comm, tag, bytes);
  }
  bool operator<(const MessageRow& other) const { return key() < other.key(); }

  static constexpr std::string_view kTable = "messages";
  static constexpr std::string_view kColumns =
      "send_ns post_ns recv_ns bytes source dest tag comm send_track recv_track";
  static constexpr auto members() {
    using Row = MessageRow;
    return std::tuple(&Row::send_ns, &Row::post_ns, &Row::recv_ns, &Row::bytes, &Row::source,
                      &Row::dest, &Row::tag, &Row::comm, &Row::send_track, &Row::recv_track);
  }
};

struct MetricRow {
  std::int64_t time_ns = 0;
  double value = 0;
  std::int32_t node = 0, rank = 0, name = 0, cpu = 0, gpu = 0;

  [[nodiscard]] std::uint64_t lead() const { return lead_of(time_ns); }
  [[nodiscard]] auto key() const { return std::tie(time_ns, node, name, rank, cpu, gpu); }
  bool operator<(const MetricRow& other) const { return key() < other.key(); }

  static constexpr std::string_view kTable = "metrics";
  static constexpr std::string_view kColumns = "time_ns value node rank name cpu gpu";
  static constexpr auto members() {
    using Row = MetricRow;
    return std::tuple(&Row::time_ns, &Row::value, &Row::node, &Row::rank, &Row::name, &Row::cpu,
                      &Row::gpu);
  }
};

struct SampleRow {
  std::int64_t time_ns = 0, weight_ns = 0;
  std::int32_t rank = 0, track = 0, phase = 0, stack = 0;

  [[nodiscard]] std::uint64_t lead() const { return lead_of(time_ns); }
  [[nodiscard]] auto key() const { return std::tie(time_ns, rank, track, stack); }
  bool operator<(const SampleRow& other) const { return key() < other.key(); }

  static constexpr std::string_view kTable = "samples";
  static constexpr std::string_view kColumns = "time_ns weight_ns rank track phase stack";
  static constexpr auto members() {
    using Row = SampleRow;
    return std::tuple(&Row::time_ns, &Row::weight_ns, &Row::rank, &Row::track, &Row::phase,
                      &Row::stack);
  }
};

struct SummaryRow {
  std::int64_t calls = 0, total_ns = 0, self_ns = 0, min_ns = 0, max_ns = 0, bytes = 0;
  std::int32_t rank = 0, name = 0;

  [[nodiscard]] std::uint64_t lead() const { return lead_of((std::int64_t{rank} << 32) + name); }
  bool operator<(const SummaryRow& other) const { return lead() < other.lead(); }

  static constexpr std::string_view kTable = "summary";
  static constexpr std::string_view kColumns =
      "calls total_ns self_ns min_ns max_ns bytes rank name";
  static constexpr auto members() {
    using Row = SummaryRow;
    return std::tuple(&Row::calls, &Row::total_ns, &Row::self_ns, &Row::min_ns, &Row::max_ns,
                      &Row::bytes, &Row::rank, &Row::name);
  }
};

struct TrafficRow {
  std::int64_t messages = 0, bytes = 0;
  std::int32_t source = 0, dest = 0;

  [[nodiscard]] std::uint64_t lead() const { return lead_of((std::int64_t{source} << 32) + dest); }
  bool operator<(const TrafficRow& other) const { return lead() < other.lead(); }

  static constexpr std::string_view kTable = "traffic";
  static constexpr std::string_view kColumns = "messages bytes source dest";
  static constexpr auto members() {
    using Row = TrafficRow;
    return std::tuple(&Row::messages, &Row::bytes, &Row::source, &Row::dest);
  }
};

}  // namespace rankscope::merge

namespace rankscope::spool {

// For the tables that are seldom large, a plain layout will do.
template <typename Row>
requires requires { Row::members(); }
struct Layout<Row> {
  static constexpr auto kTime = std::get<0>(Row::members());
  static constexpr std::tuple kNoisy{};
  static constexpr auto kSteady =
      std::apply([](auto, auto... rest) { return std::tuple(rest...); }, Row::members());
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row&) { return 0; }
};

template <>
struct Layout<merge::TimelineRow> : Layout<Event> {
  static constexpr auto kSteady = std::tuple_cat(
      Layout<Event>::kSteady, std::tuple(&merge::TimelineRow::rank, &merge::TimelineRow::block));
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
struct Layout<merge::MessageRow> {
  using Row = merge::MessageRow;
  static constexpr auto kTime = &Row::send_ns;
  static constexpr std::tuple kNoisy{&Row::post_ns, &Row::recv_ns};
  static constexpr std::tuple kSteady{&Row::bytes, &Row::source,     &Row::dest,      &Row::tag,
                                      &Row::comm,  &Row::send_track, &Row::recv_track};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Row& row) { return 37U * row.source + row.dest; }
};

}  // namespace rankscope::spool
