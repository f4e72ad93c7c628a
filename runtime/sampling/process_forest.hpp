// Adds up the use of families of processes: leaders and their descendants, other leaders apart.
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
  // Gives the family's number. Without one, a new family begins; they count from 0.
  int lead(int pid, std::optional<int> family = std::nullopt);

  // Makes sure that a process counts: with its ancestors, or in `family` if it is an orphan.
  void adopt(int pid, int family);

  // What a process said of itself, and of the children it had waited for, as it exited.
  void set_final(int pid, const Counters& usage);

  // No final usage will come for this leader any more, and its id may be reused.
  void end_lead(int pid);

  FamilyUsage measure(int family);

 private:
  struct Member {
    Member(int pid, int parent_pid, int family) : probe(pid, parent_pid), family(family) {}
    [[nodiscard]] Counters gross() const;

    ProcessProbe probe;
    int family;
    Counters departed;  // the gross use of its children that are gone
    Counters foreign;   // the part of its gross use that belongs to other families
    Counters final;
    bool gone = false;
  };

  struct Family {
    std::list<Member> members;  // parents first
    Counters retired;           // of those gone that left no parent here
    Counters reported;
    bool has_news = false;
  };

  // Its final usage can come after it was found gone.
  struct Leader {
    int family = 0;
    Counters counted;
  };

  Member* find(int pid);
  void add_member(int pid, int parent_pid, int family);
  void retire(const Member& member);

  std::deque<Family> families_;
  std::unordered_map<int, Member*> members_;
  std::unordered_map<int, Leader> leaders_;
};

}  // namespace rankscope::sampling
