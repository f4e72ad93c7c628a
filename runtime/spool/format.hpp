// A part is one node's folder. Later releases must read it, so any change needs a new version,
// except a member added at the end of a struct's `fields`, or of a Layout whose mask has room.
//
//   catalog                           kCatalogMagic | kVersion | a frame per member of Checkpoint
//   events.N, metrics.N, samples.N    segments, each a row of: BlockHeader | block
//
// A block is two frames of rows (row_codec.hpp). From version 2, one of events may have a third
// (series.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "runtime/spool/archive.hpp"
#include "runtime/spool/catalog.hpp"
#include "runtime/spool/row_codec.hpp"

namespace rankscope::spool {

constexpr std::uint32_t kVersion = 2;
constexpr std::string_view kCatalogFile = "catalog";
constexpr std::string_view kCatalogMagic = "rankscope part\n";
constexpr std::array<std::string_view, 3> kSegmentPrefixes = {"events.", "metrics.", "samples."};

struct BlockHeader {
  std::uint32_t version = kVersion;
  std::uint32_t stream = 0;
  std::uint32_t rows = 0;
  std::uint32_t packed_bytes = 0;
  std::int64_t rows_before = 0;  // in earlier blocks and segments, so that a gap can be counted
  std::int64_t latest_ns = 0;    // the latest end of any row
  std::uint64_t checksum = 0;    // of the fields above

  [[nodiscard]] std::uint64_t expected_checksum() const {
    std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a
    const auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof(BlockHeader)>>(*this);
    for (std::size_t at = 0; at < bytes.size() - sizeof checksum; ++at) {
      hash = (hash ^ bytes[at]) * 0x100000001B3;
    }
    return hash;
  }
};
static_assert(sizeof(BlockHeader) == 40);
static_assert(std::has_unique_object_representations_v<BlockHeader>);

// What the catalog file holds, as laid out by archive.hpp.
struct Checkpoint {
  std::array<std::int64_t, kSegmentPrefixes.size()> rows_written{};  // by stream
  Catalog catalog;
};

template <>
struct Layout<Event> {
  static constexpr std::uint32_t kStream = 0;
  static constexpr auto kTime = &Event::start_ns;
  static constexpr std::tuple kNoisy{&Event::duration_ns};
  static constexpr std::tuple kSteady{
      &Event::bytes,    &Event::correlation, &Event::message_index, &Event::payload, &Event::track,
      &Event::name,     &Event::phase,       &Event::peer,          &Event::tag,     &Event::comm,
      &Event::sequence, &Event::calls,       &Event::detail,        &Event::flags,   &Event::role};
  static constexpr std::tuple kSparse{&Event::received_ns};
  static std::uint32_t kind(const Event& row) { return 37U * row.track + row.name; }
  static std::int64_t end_ns(const Event& row) {
    std::int64_t end = row.start_ns;
    codec::add(end, row.duration_ns);
    return row.role == MessageRole::kReceive ? std::max(end, row.received_ns) : end;
  }
};

template <>
struct Layout<Metric> {
  static constexpr std::uint32_t kStream = 1;
  static constexpr auto kTime = &Metric::time_ns;
  static constexpr std::tuple kNoisy{};
  static constexpr std::tuple kSteady{&Metric::value, &Metric::name, &Metric::process, &Metric::cpu,
                                      &Metric::gpu};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Metric& row) {
    return 37U * row.name + row.process + row.cpu + row.gpu;
  }
  static std::int64_t end_ns(const Metric& row) { return row.time_ns; }
};

template <>
struct Layout<Sample> {
  static constexpr std::uint32_t kStream = 2;
  static constexpr auto kTime = &Sample::time_ns;
  static constexpr std::tuple kNoisy{};
  static constexpr std::tuple kSteady{&Sample::weight_ns, &Sample::track,   &Sample::phase,
                                      &Sample::stack,     &Sample::wait_ns, &Sample::state};
  static constexpr std::tuple kSparse{};
  static std::uint32_t kind(const Sample& row) { return row.track; }
  static std::int64_t end_ns(const Sample& row) { return row.time_ns; }
};

}  // namespace rankscope::spool
