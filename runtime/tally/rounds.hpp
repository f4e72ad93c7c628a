// Where the members of a round meet. A message is a round of two, whose root is the sender.
//
// A round that one node cannot complete goes up the agents' tree, merged on the way, until some
// node has all its members. The result comes back down to the nodes that took part.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "rankscope/constants.hpp"

namespace rankscope::tally {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min() / 4;
constexpr int kParent = -1;  // as a link; the others are children

// Some of a round's members, summed up.
struct Arrivals {
  std::uint64_t key = 0, comm = 0;
  std::int64_t last_ns = kNever, root_ns = kNever;
  std::int32_t last_rank = kNone, count = 1;
  std::int32_t expected = 0;  // 0 if no one node knows how many members `comm` has
};

// What goes over a link, with times on the first node's clock.
struct Parcel {
  std::vector<Arrivals> rounds;
  std::vector<std::pair<std::uint64_t, std::int32_t>> joined;  // more members of a communicator
};

void fields(auto& io, Arrivals& it) {
  io(it.key, it.comm, it.last_ns, it.root_ns, it.last_rank, it.count, it.expected);
}
void fields(auto& io, Parcel& it) { io(it.rounds, it.joined); }

// One of this node's calls or kernels, in a round.
struct Member {
  enum class Part : std::uint8_t {
    kNeedsAll,
    kNeedsRoot,
    kMayNeedAll,  // only the times can tell
    kSend,
    kReceive,
    kKernelSend,
    kKernelReceive,
  };

  std::int64_t start_ns = 0, end_ns = 0;  // of a receive, when it was posted and completed
  std::int32_t track = 0, peer = kNone;   // the peer of a collective is its root
  std::uint32_t batch = 0;
  Part part = Part::kNeedsAll;
  bool leaves_request = false, may_be_probed = false;
  std::int32_t rank = kNone;

  [[nodiscard]] bool needs_last() const {
    return part == Part::kNeedsAll || part == Part::kKernelSend || part == Part::kKernelReceive;
  }
};

// What a member learns of its round.
struct Outcome {
  std::int64_t root_ns = kNever;
  std::int64_t last_ns = kNever;  // the last arrival that it can have waited for
  std::int32_t last_rank = kNone;
  bool is_in_doubt = false;  // it may have waited for longer
};

class Rounds {
 public:
  // Is given each member once.
  using OnClosed = std::function<void(const Member&, const Outcome&)>;

  Rounds(bool has_parent, OnClosed on_closed)
      : has_parent_(has_parent), on_closed_(std::move(on_closed)) {}

  // If it `stays`, all the other members are on this node too.
  void add(Arrivals arrival, const Member& member, bool stays);
  // For a communicator whose size no one node knows.
  void add_comm_members(std::uint64_t comm, std::int32_t count);

  // `offset_ns` is this node's clock less the first node's.
  void receive(int link, const Parcel& parcel, std::int64_t offset_ns);
  // By link. Open rounds are passed on only if `goes_up`, so that more can be merged meanwhile.
  std::map<int, Parcel> take_parcels(bool goes_up, std::int64_t offset_ns);

  // How many members of open rounds ended later.
  [[nodiscard]] std::int64_t open_after(std::int64_t time_ns) const;

 private:
  struct Round {
    Arrivals sum;
    std::int64_t serial = 0;
    std::int32_t sent = 0;  // how many of `sum.count` have gone up
    bool is_due = false;
    std::vector<Member> members;
    std::vector<int> children;
  };
  using Table = std::unordered_map<std::uint64_t, Round>;

  Table::iterator merge(const Arrivals& more);
  void advance(Table::iterator entry, bool stays);
  Table::iterator close(Table::iterator entry, const Arrivals* whole);
  static Outcome outcome_of(const Member& member, const Round& round, const Arrivals& whole);
  void give_up_oldest();

  bool has_parent_;
  OnClosed on_closed_;
  Table rounds_;
  std::int64_t serial_ = 0, open_members_ = 0;
  std::vector<std::uint64_t> due_;  // to go up
  std::map<int, Parcel> parcels_;
  std::unordered_map<std::uint64_t, std::int32_t> comm_sizes_;  // on the first node
};

}  // namespace rankscope::tally
