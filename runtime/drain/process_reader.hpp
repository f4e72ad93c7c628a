#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/drain/decoder.hpp"
#include "runtime/drain/io/file_reader.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/drain/ring_reader.hpp"

namespace rankscope::drain {

// Feeds the rings of one program image to its decoders, in the order of their ticks.
class ProcessReader {
 public:
  ProcessReader(Process& process, std::function<std::uint64_t()> read_ticks);
  ProcessReader(const ProcessReader&) = delete;
  ProcessReader& operator=(const ProcessReader&) = delete;
  ~ProcessReader() { process_.set_call_finder({}); }

  // `on_drained` runs when the ring is no longer needed.
  void add_ring(wire::RingHeader* ring, std::function<void()> on_drained);
  void add_files(wire::io::Page& page, std::function<void()> on_drained);

  [[nodiscard]] Process& process() const { return process_; }

  // A pass is these three. Read `until_ticks` before looking for new rings: then whatever led to a
  // record, on any thread, is decoded before it. Only decode() may run beside other processes'.
  std::uint64_t look(bool is_last = false);  // Gives how many bytes of records wait.
  void decode(std::uint64_t until_ticks);
  void end_pass(std::uint64_t until_ticks);

  // Decodes the rest, and ends whatever is still open. Gives the time of the end, which is no
  // earlier than the last record.
  std::int64_t finish(std::int64_t end_ns);
  // The same for a forked copy, as of the last pass. It writes nothing that the process can see.
  void pretend_end(std::uint64_t passed_ticks, std::int64_t end_ns);

 private:
  struct Ring {
    wire::RingHeader* header;
    RingReader reader;
    Track* track;
    std::function<void()> on_drained;
    std::uint64_t end_ticks = 0;
    RingRecord next{};
  };

  void decode_turn(Ring& ring, std::uint64_t until_ticks);
  void release_rings();
  bool decode_core(Track& track, const RingRecord& record);
  // A call that began after `until_ticks` is left out, as are the calls before it.
  void end_thread(Ring& ring, std::int64_t end_ns, std::uint64_t until_ticks = UINT64_MAX);
  void end_decoders(std::int64_t end_ns);
  [[nodiscard]] std::optional<OpenCall> open_call(int thread_id) const;

  Process& process_;
  std::function<std::uint64_t()> read_ticks_;
  std::vector<Ring> rings_;
  std::optional<FileReader> files_;
  std::function<void()> on_files_drained_;
  std::array<std::unique_ptr<Decoder>, 256 / wire::kKindsPerSource> decoders_;
  std::int64_t latest_ns_ = 0;
  std::int64_t damaged_records_ = 0;
};

}  // namespace rankscope::drain
