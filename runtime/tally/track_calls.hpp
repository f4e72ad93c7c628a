// One thread's or stream's recent calls, which stay until it is known what they waited for.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "runtime/tally/rounds.hpp"
#include "runtime/tally/sums.hpp"

namespace rankscope::tally {

// The moment at which another rank did something that a call may have waited for.
struct Release {
  std::int64_t time_ns = kNever;
  std::int32_t rank = kNone;
  WaitKind kind = WaitKind::kLateArrival;
};

struct Call {
  enum Trait : std::uint16_t {
    // These come with its name.
    kCompletes = 1 << 0,     // requests
    kCompletesOne = 1 << 1,  // so if that was a receive, it waited for nothing else
    kTransfers = 1 << 2,     // it may be held up by an earlier send of its thread
    kProbes = 1 << 3,
    kPolls = 1 << 4,
    kIsRange = 1 << 5,  // no call, but a sign of work between polls
    // These are learnt.
    kFoundNothing = 1 << 6,
    kMayHaveIdled = 1 << 7,
    kHasReceived = 1 << 8,
    kLikelyIsSure = 1 << 9,
  };

  std::int64_t start_ns = 0, end_ns = 0;
  std::int64_t inside_ns = 0;  // less than its length for polls between which the rank may work
  std::int32_t name = 0, peer = kNone, polls = 1;
  std::uint16_t traits = 0;
  Release needed, likely;

  [[nodiscard]] bool has(Trait trait) const { return (traits & trait) != 0; }
};

class TrackCalls {
 public:
  // Only time after `from_ns` counts.
  TrackCalls(std::int32_t track, std::int64_t from_ns) : track_(track), from_ns_(from_ns) {}

  // Calls come in batches, and in any order within one.
  void add(const Call& call) { filling_.calls.push_back(call); }
  // Counts a member in the batch that is being filled, and gives the number for `Member::batch`.
  std::uint32_t add_member();
  void close(const Member& member, const Outcome& outcome);

  // Ends the batch, and gives each release to its call. Then adds to `sums` and forgets the batches
  // that can get no more, and those that do not fit in `most_calls`.
  void settle(std::size_t most_calls, Sums& sums);
  // Adds the calls that it still holds.
  void add_held(Sums& sums) const;

  [[nodiscard]] bool is_settled() const {
    return notices_.empty() && batches_.empty() && filling_.is_empty();
  }
  // Releases that came after their calls were forgotten, and members whose rounds were given up.
  [[nodiscard]] std::int64_t missed() const { return missed_; }

 private:
  struct Batch {
    std::vector<Call> calls;  // the first to end is first
    std::int64_t open = 0;    // members whose rounds are open
    // Of all earlier batches. A receive whose number was not known at once may have ended sooner.
    std::int64_t earlier_end_ns = kNever;

    [[nodiscard]] bool is_empty() const { return calls.empty() && open == 0; }
  };
  // A release, for whichever call was in progress at `at_ns`.
  struct Notice {
    enum class How : std::uint8_t { kNeeded, kReceived, kProbed, kRequested, kLikely, kPosted };

    How how;
    std::int64_t at_ns;
    Release release;
  };
  struct Streak {
    std::int64_t start_ns = kNever, end_ns = kNever, inside_ns = 0, polls = 0;
  };

  void notify(Notice::How how, std::int64_t at_ns, const Release& release);
  void close_receive(const Member& member, std::int64_t sent_ns);
  bool joins_streak(Call& call);
  void end_batch();
  void deliver_notices();
  Call* call_at(std::int64_t time_ns);
  static void apply(const Notice& notice, Call& call);
  void add_wait(const Call& call, Sums& sums) const;

  std::int32_t track_, rank_ = kNone;
  std::int64_t from_ns_;
  std::deque<Batch> batches_;
  Batch filling_;
  std::uint32_t first_batch_ = 0;
  std::vector<Notice> notices_;
  Streak streak_;
  std::size_t held_calls_ = 0;
  std::int64_t latest_ns_ = kNever, forgotten_ns_ = kNever, missed_ = 0;
};

}  // namespace rankscope::tally
