// Adds up the use of families of processes: a leader and its descendants, other leaders apart.
//
// When a parent waits for a child, the kernel moves the child's counts into the parent's, which is
// how children that live between two samples are seen. A child that was sampled must not count
// twice, and one that nobody waits for must not be forgotten. So a parent is credited only with as
// much of its departed children's use as the kernel has not given it already.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <unordered_map>

#include "runtime/sampling/process_probe.hpp"

namespace rankscope::sampling {

struct FamilyUsage {
  Counters counters;             // never less than in an earlier one
  std::optional<Memory> memory;  // of the members that live
  bool is_fresh = false;         // whether anything could be read this time
};

class ProcessForest {
 public:
  // Gives the new family's number; they count from 0.
  int lead(int pid);

  // For a process that its leader's descendants may not lead to, such as an orphan.
  void adopt(int pid, int family);

  // What a process said of itself, and of the children it had waited for, as it exited.
  void set_final(int pid, const Counters& usage);

  FamilyUsage measure(int family);

 private:
  struct Member {
    Member(int pid, int family) : probe(pid), family(family) {}
    [[nodiscard]] Counters gross() const;

    ProcessProbe probe;
    int family;
    Counters departed;  // the gross use of its children that are gone
    Counters foreign;   // the part of its gross use that belongs to other families
    Counters final;
    bool gone = false;
  };

  struct Family {
    int leader_pid = 0;
    std::list<Member> members;  // parents first
    Counters retired;           // of those gone that left no parent here
    Counters leader_gross;      // as of its going
    Counters reported;
    bool has_news = false;
  };

  Member* find(int pid);
  void add_member(int pid, int family);
  void retire(const Member& member);

  std::deque<Family> families_;
  std::unordered_map<int, Member*> members_;
};

}  // namespace rankscope::sampling
