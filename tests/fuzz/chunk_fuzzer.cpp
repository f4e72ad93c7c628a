// libFuzzer target for what reads a recorder's memory: the ring reader and every decoder. The first
// byte says whether the rest is a ring as it stands, or is first cut into records of a sound size,
// which lets it reach the decoders.
#include <algorithm>
#include <cstdlib>

#include "runtime/drain/process_reader.hpp"

namespace {

using namespace rankscope;

// Whatever reaches the spool must name rows that exist.
struct CheckingSink : spool::Sink {
  void append(const spool::Event& event) override {
    const spool::Catalog& catalog = recording.catalog();
    const auto is_row = [](int row, const auto& table) {
      return row >= 0 && row < std::ssize(table);
    };
    if (!is_row(event.name, catalog.names) || !is_row(event.track, catalog.tracks) ||
        !(event.phase == kNone || is_row(event.phase, catalog.phases)) ||
        !(event.comm == kNone || is_row(event.comm, catalog.comms)) || event.duration_ns < 0) {
      std::abort();
    }
  }
  void append(const spool::Metric& /*metric*/) override {}
  void append(const spool::Sample& /*sample*/) override {}

  drain::Recording recording{*this};
};

struct Ring {
  alignas(wire::kPageBytes) wire::RingHeader header;
  alignas(wire::kPageBytes) std::byte data[wire::kRingBytes];
};

std::size_t frame_records(std::byte* data, std::size_t size) {
  std::size_t offset = 0;
  for (wire::RecordHeader header{}; size - offset >= sizeof(header); offset += header.bytes) {
    std::memcpy(&header, data + offset, sizeof(header));
    header.kind = std::max<int>(header.kind % 128, wire::kNote);
    header.bytes = std::min(sizeof(header) + header.bytes % 32 * 8, (size - offset) / 8 * 8);
    header.ticks = offset + header.ticks % 64;
    std::memcpy(data + offset, &header, sizeof(header));
  }
  return offset;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto ring = std::make_unique<Ring>();
  if (size < 2 || size >= wire::kChunkBytes) return 0;
  const std::uint8_t mode = data[0];
  const std::size_t unfinished_bytes = (mode & 2) == 0 ? 0 : std::min<std::size_t>(size - 1, 256);
  std::memset(ring->header.unfinished_calls, 0, sizeof(ring->header.unfinished_calls));
  std::memcpy(ring->header.unfinished_calls, data + size - unfinished_bytes, unfinished_bytes);
  std::memset(ring->data, 0, wire::kChunkBytes);
  std::memcpy(ring->data, data + 1, size - 1);
  std::uint64_t head = 0;
  std::memcpy(&head, data + 1, std::min<std::size_t>(size - 1, mode >> 5));
  ring->header.head = (mode & 1) == 0 ? frame_records(ring->data, size - 1) : head;

  CheckingSink sink;
  const drain::TickClock clock;
  drain::Window window;
  drain::Process process(sink.recording, clock, window, {});
  drain::ProcessReader reader(process, [] { return 1'000'000; });
  reader.add_ring(&ring->header, [] {});
  reader.look();
  reader.decode(size / 2);
  reader.end_pass(size / 2);
  reader.finish(1'000'000);
  process.publish();
  static_cast<void>(sink.recording.notes());
  return 0;
}
