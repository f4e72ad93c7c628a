// How a source turns its records into events. To add one: number its kinds in runtime/wire, write a
// Decoder in a folder here, and name it in make_decoder().
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "runtime/wire/layout.hpp"

namespace rankscope::drain {

class Process;
class Track;
struct RecordRun;

// A record whose size is sound. Its fields may hold anything, and may change while they are read:
// copy them out with read(), then check every count and index.
struct RingRecord {
  wire::RecordHeader header;
  std::span<const std::byte> bytes;  // header included
  std::int64_t time_ns;              // header.ticks on the node's clock

  template <typename Fields>
  [[nodiscard]] bool read(Fields& fields) const {
    if (bytes.size() < sizeof(Fields)) return false;
    std::memcpy(&fields, bytes.data(), sizeof(Fields));
    return true;
  }

  // What follows the fields, padding included. Call read() first.
  template <typename Fields>
  [[nodiscard]] std::string_view tail() const {
    return {reinterpret_cast<const char*>(bytes.data()) + sizeof(Fields),
            bytes.size() - sizeof(Fields)};
  }

  template <typename Fields>
  [[nodiscard]] std::string_view text() const {
    return tail<Fields>().substr(0, tail<Fields>().find('\0'));
  }
};

// One per source and process. A process's records come in the order of their ticks, across threads.
// Other ranks' may be decoded meanwhile: ask Process for the node's tables, and keep no reference.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // False for a record that makes no sense, which is then counted as lost.
  [[nodiscard]] virtual bool decode(Track& thread, const RingRecord& record) = 0;

  // Takes the run's first records, for as long as they are of the kinds from `first_kind` up.
  virtual void decode_run(Track& thread, RecordRun& run, std::uint8_t first_kind);

  // After each pass over the process's rings, a few times a second.
  virtual void pass_ended(std::int64_t /*now_ns*/) {}

  // After a thread's last record. `unfinished_calls` is a copy of that field of its ring.
  virtual void thread_ended(Track& /*thread*/, std::span<const std::byte> /*unfinished_calls*/,
                            std::int64_t /*end_ns*/) {}

  // After every thread_ended().
  virtual void process_ended(std::int64_t /*end_ns*/) {}
};

std::unique_ptr<Decoder> make_mpi_decoder(Process& process);
std::unique_ptr<Decoder> make_nvtx_decoder(Process& process);
std::unique_ptr<Decoder> make_gpu_decoder(Process& process);
std::unique_ptr<Decoder> make_openmp_decoder(Process& process);
std::unique_ptr<Decoder> make_pytorch_decoder(Process& process);

// The decoder of the kinds from `first_kind` up, or nullptr.
inline std::unique_ptr<Decoder> make_decoder(std::uint8_t first_kind, Process& process) {
  if (first_kind == wire::kFirstMpiKind) return make_mpi_decoder(process);
  if (first_kind == wire::kFirstNvtxKind) return make_nvtx_decoder(process);
  if (first_kind == wire::kFirstOpenMpKind) return make_openmp_decoder(process);
  if (first_kind == wire::kFirstPyTorchKind) return make_pytorch_decoder(process);
  return first_kind == wire::kFirstGpuKind ? make_gpu_decoder(process) : nullptr;
}

}  // namespace rankscope::drain
