// The NVTX and GPU decoders of one process, fed with records made by hand.
#pragma once

#include <cstring>
#include <string_view>
#include <vector>

#include "runtime/drain/decoder.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/wire/gpu_records.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::drain {

// Records as a ring holds them. Ticks are nanoseconds.
class Tape {
 public:
  template <typename Fields>
  Tape& add(const Fields& fields, std::string_view tail = {}) {
    const std::size_t place = bytes_.size();
    const auto size = static_cast<std::uint16_t>(sizeof(Fields) + (tail.size() + 7) / 8 * 8);
    bytes_.resize(place + size);
    std::memcpy(&bytes_[place], &fields, sizeof(Fields));
    std::memcpy(&bytes_[place + offsetof(wire::RecordHeader, bytes)], &size, sizeof(size));
    tail.copy(reinterpret_cast<char*>(bytes_.data()) + place + sizeof(Fields), tail.size());
    return *this;
  }

  Tape& header(std::uint8_t kind, std::uint32_t value, std::uint64_t ticks = 0,
               std::string_view tail = {}) {
    return add(wire::RecordHeader{.kind = kind, .value = value, .ticks = ticks}, tail);
  }

  Tape& gpu_name(std::uint32_t id, wire::GpuCategory category, std::string_view text) {
    return add(wire::RecordHeader{wire::kGpuName, static_cast<std::uint8_t>(category), 0, id},
               text);
  }

  // CUPTI has started, and knows of device 0.
  Tape& start_gpu() {
    header(wire::kGpuStarted, 130001).add(wire::GpuDevice{{wire::kGpuDevice}}, "GPU");
    return header(wire::kGpuDevicesListed, 0);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

struct DecoderRig : spool::Sink {
  static constexpr std::uint32_t kPid = 100;

  void append(const spool::Event& event) override { events.push_back(event); }
  void append(const spool::Metric& /*metric*/) override {}
  void append(const spool::Sample& /*sample*/) override {}

  // Gives the number of records that were refused.
  int play(const Tape& tape) {
    int refused = 0;
    for (std::span<const std::byte> rest = tape.bytes(); !rest.empty();) {
      RingRecord record{};
      std::memcpy(&record.header, rest.data(), sizeof(record.header));
      record.bytes = rest.first(record.header.bytes);
      record.time_ns = static_cast<std::int64_t>(record.header.ticks);
      Decoder& decoder = record.header.kind >= wire::kFirstGpuKind ? *gpu : *nvtx;
      refused += decoder.decode(thread, record) ? 0 : 1;
      rest = rest.subspan(record.header.bytes);
    }
    return refused;
  }

  void finish(std::int64_t end_ns) {
    for (Decoder* decoder : {nvtx.get(), gpu.get()}) {
      decoder->thread_ended(thread, {}, end_ns);
      decoder->process_ended(end_ns);
    }
    process.publish();
  }

  std::vector<spool::Event> events;
  Recording recording{*this};
  TickClock clock;
  Window window;
  Process process{recording, clock, window, {.pid = kPid}};
  Track& thread = process.main_thread();
  std::unique_ptr<Decoder> nvtx = make_decoder(wire::kFirstNvtxKind, process);
  std::unique_ptr<Decoder> gpu = make_decoder(wire::kFirstGpuKind, process);
};

}  // namespace rankscope::drain
