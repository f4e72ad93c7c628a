// The rows that grow with a run's length. Times are the node's CLOCK_MONOTONIC, and numbers such as
// `track` and `name` are rows of the node's own Catalog.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "rankscope/constants.hpp"

namespace rankscope::spool {

enum EventFlag : std::uint8_t {
  kUnfinished = 1,
  // No timeline row: one more message end of a call that has a row already, as in MPI_Sendrecv.
  kMessageOnly = 2,
  // `peer` is a rank in `comm`, as NCCL gives it. Only the merge knows every member.
  kPeerInComm = 4,
  kHasSite = 8,
};

enum class MessageRole : std::uint8_t { kNeither, kSend, kReceive };

struct Event {
  std::int64_t start_ns = 0;
  std::int64_t duration_ns = 0;
  std::int64_t bytes = kNone;
  std::int64_t correlation = kNone;  // unique within the node
  // A message's place in its channel (source, dest, comm, tag), counted through the whole run, so
  // that the two ends pair up whatever a window left out between them.
  std::int64_t message_index = 0;
  std::int64_t received_ns = 0;  // when a receive completed; start_ns is when it was posted
  double payload = std::numeric_limits<double>::quiet_NaN();
  std::int32_t track = 0;
  std::int32_t name = 0;
  std::int32_t phase = kNone;
  std::int32_t peer = kNone;  // a rank
  std::int32_t tag = kNone;
  std::int32_t comm = kNone;
  std::int32_t sequence = kNone;
  std::int32_t calls = 1;
  std::int32_t detail = kNone;  // a row of kernel_configs, or with kHasSite one of stacks
  std::uint8_t flags = 0;
  MessageRole role = MessageRole::kNeither;

  void set_site(std::int32_t site) {
    detail = site;
    flags |= kHasSite;
  }
  [[nodiscard]] std::int32_t site() const { return (flags & kHasSite) != 0 ? detail : kNone; }
  [[nodiscard]] std::int32_t kernel_config() const {
    return (flags & kHasSite) != 0 ? kNone : detail;
  }
};

struct Metric {
  std::int64_t time_ns = 0;
  double value = 0;
  std::int32_t name = 0;
  std::int32_t process = kNone;  // stands for that process's rank
  std::int32_t cpu = kNone;      // row of Node::cpus
  std::int32_t gpu = kNone;      // row of Node::gpus
};

struct Sample {
  std::int64_t time_ns = 0;
  std::int64_t weight_ns = 0;
  std::int32_t track = 0;
  std::int32_t phase = kNone;
  std::int32_t stack = 0;
  std::int64_t wait_ns = 0;
  std::int32_t state = 0;
};

class Lane;

// Takes the rows that are kept. A track's events come roughly in the order in which they ended.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void append(const Event& event) = 0;
  virtual void append(const Metric& metric) = 0;
  virtual void append(const Sample& sample) = 0;
  // A faster way in for events, if it has one. Each number's may be filled by another thread.
  virtual Lane* lane(std::size_t /*number*/) { return nullptr; }
};

}  // namespace rankscope::spool
