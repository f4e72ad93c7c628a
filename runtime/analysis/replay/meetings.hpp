// Where calls or kernels of several ranks depend on each other: a round of a collective, or the two
// ends of a transfer between GPUs. Members are entered a little ahead of the replay, since clock
// error can put one's start after another's end.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "hdf5io/vocabulary/waits.hpp"
#include "runtime/analysis/replay/pieces.hpp"

namespace rankscope::analysis {

struct Meeting {
  struct Member {
    std::int64_t start_ns = 0;
    std::int32_t rank = kNone, track = kNone, name = kNone, phase = kNone, site = kNone;
    bool has_arrived = false, was_late = false;
    Moment arrival;
    Lanes latest_ns{};  // of it and the members before it
  };

  std::vector<Member> members;  // earliest first
  std::size_t expected = 0, arrived = 0;
  std::size_t summed = 0;                   // how many members have their `latest_ns`
  Lanes sum_ns{};                           // of those
  std::int32_t comm = kNone, root = kNone;  // the root as an index in `members`
  std::int64_t first_end_ns = 0, last_end_ns = 0, last_met_ns = 0;
};

// One member's place in a meeting.
struct Ticket {
  enum class Needs : std::uint8_t {
    kAll,
    kRoot,
    kUnknown  // only the times can tell whether it waited for another member
  };

  std::shared_ptr<Meeting> meeting;
  std::size_t member = 0;
  Needs needs = Needs::kAll;
};

class Meetings {
 public:
  explicit Meetings(const Profile& profile);

  // Give it every MPI call, in the order of time.
  void add_mpi_call(const Event& call);
  // Makes the meeting if there is none yet.
  void enter(std::shared_ptr<Meeting>& meeting, const Event& event, Ticket::Needs needs);
  // Appends the tickets of the event to `tickets`.
  void take(const Event& event, std::vector<Ticket>& tickets);

 private:
  struct Queue {
    std::vector<Ticket> tickets;
    std::size_t next = 0;
  };

  void forget_ended(std::int64_t now_ns);

  const Profile& profile_;
  std::vector<Flow> flows_;    // by name
  std::vector<Queue> queues_;  // by track
  std::unordered_map<std::uint64_t, std::shared_ptr<Meeting>>
      open_;  // by communicator and sequence
  std::size_t open_members_ = 0, most_open_members_;
};

}  // namespace rankscope::analysis
