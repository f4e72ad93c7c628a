// Puts the sends and receives of any number of messages in time order.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/export/output.hpp"

namespace rankscope::exporting {

struct Endpoint {
  std::int64_t time_ns;
  std::int64_t message;  // the same at both ends
  std::int64_t bytes;
  std::int32_t track, rank, peer, tag, comm;
  std::int32_t is_send;
};

// Sorts runs in memory, spills them to the temporary folder, and merges them while they are read.
class EndpointSorter {
 public:
  explicit EndpointSorter(std::size_t run_length = std::size_t{1} << 20)
      : run_length_(run_length) {}

  void add(const Endpoint& endpoint);
  void finish();

  // After finish(): the earliest, or nullptr. At equal times, receives come first.
  [[nodiscard]] const Endpoint* front() const {
    return runs_.empty() ? nullptr : &runs_.front().head();
  }
  void pop();

 private:
  struct Run {
    std::vector<Endpoint> loaded;
    std::size_t position = 0;
    std::size_t next_spilled = 0, end_spilled = 0;
    [[nodiscard]] const Endpoint& head() const { return loaded[position]; }
  };

  static bool later(const Run& a, const Run& b);
  void spill();
  void load(Run& run);

  std::size_t run_length_;
  std::vector<Endpoint> pending_;
  std::vector<Run> runs_;  // a heap, after finish()
  std::size_t spilled_ = 0;
  FileHandle file_;
};

}  // namespace rankscope::exporting
