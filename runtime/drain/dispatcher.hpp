#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/drain/crew.hpp"
#include "runtime/drain/process_reader.hpp"

namespace rankscope::drain {

// Shares each pass's records out among a crew, and says how soon the next pass should come.
class Dispatcher {
 public:
  // `heartbeat` is advanced for each process. `cpus` are as for Crew.
  Dispatcher(spool::Sink& sink, std::atomic<std::uint64_t>& heartbeat, std::vector<int> cpus)
      : sink_(sink), heartbeat_(heartbeat), crew_(std::move(cpus)) {}

  // Decodes all that the readers have up to `until_ticks`.
  void decode(const std::vector<ProcessReader*>& readers, std::uint64_t until_ticks,
              std::int64_t now_ns);

  // At the present rate, a pass at this time keeps each core for about a millisecond. Empty if that
  // is over a second away.
  [[nodiscard]] std::optional<std::int64_t> next_pass_ns() const { return next_pass_ns_; }

 private:
  struct Job {
    ProcessReader* reader;
    std::uint64_t bytes;
    std::size_t place;  // of its process's first CPU among the crew's
  };

  [[nodiscard]] std::size_t place_of(const Process& process) const;
  [[nodiscard]] bool has_spare_cpu() const;
  void decode_in_shares(std::size_t shares, std::uint64_t bytes, std::uint64_t until_ticks);

  spool::Sink& sink_;
  std::atomic<std::uint64_t>& heartbeat_;
  Crew crew_;
  std::mutex node_mutex_;
  std::vector<Job> jobs_;
  std::int64_t last_pass_ns_ = 0;
  std::optional<std::int64_t> next_pass_ns_;
};

}  // namespace rankscope::drain
