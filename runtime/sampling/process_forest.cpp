#include "runtime/sampling/process_forest.hpp"

#include <vector>

namespace rankscope::sampling {

Counters ProcessForest::Member::gross() const {
  Counters sum = probe.total();
  sum += departed.beyond(probe.reaped());
  sum.raise_to(final);
  return sum;
}

int ProcessForest::lead(int pid) {
  const int number = static_cast<int>(families_.size());
  Family& family = families_.emplace_back();
  family.leader_pid = pid;
  const Member* known = find(pid);
  if (known == nullptr) {
    add_member(pid, number);
    return number;
  }
  // It was found as a launcher's child first, and takes its descendants along.
  std::list<Member>& former = families_[known->family].members;
  for (auto next = former.begin(); next != former.end();) {
    const auto member = next++;
    const Member* parent = find(member->probe.parent_pid());
    if (member->probe.pid() == pid || (parent != nullptr && parent->family == number)) {
      member->family = number;
      family.members.splice(family.members.end(), former, member);
    }
  }
  return number;
}

void ProcessForest::adopt(int pid, int family) { add_member(pid, family); }

void ProcessForest::set_final(int pid, const Counters& usage) {
  if (Member* member = find(pid)) {
    member->final = usage;
    families_[member->family].has_news = true;
    return;
  }
  for (auto family = families_.rbegin(); family != families_.rend(); ++family) {
    if (family->leader_pid != pid) continue;
    family->retired += usage.beyond(family->leader_gross);
    family->leader_gross.raise_to(usage);
    family->has_news = true;
    return;
  }
}

FamilyUsage ProcessForest::measure(int number) {
  Family& family = families_[number];
  // Parents are read first, so a child that is still there afterwards is not in their counts.
  std::vector<int> children;
  for (Member& member : family.members) {
    children.clear();
    member.gone = !member.probe.update(children);
    for (const int child : children) add_member(child, number);
  }
  for (auto member = family.members.rbegin(); member != family.members.rend(); ++member) {
    if (member->gone) retire(*member);
  }
  family.members.remove_if([](const Member& member) { return member.gone; });

  FamilyUsage usage{.counters = family.retired,
                    .is_fresh = family.has_news || !family.members.empty()};
  for (const Member& member : family.members) {
    usage.counters += member.gross().beyond(member.foreign);
    if (const auto& memory = member.probe.memory()) {
      const Memory sum = usage.memory.value_or(Memory{});
      usage.memory = {sum.resident_bytes + memory->resident_bytes,
                      sum.virtual_bytes + memory->virtual_bytes};
    }
  }
  usage.counters.raise_to(family.reported);
  family.reported = usage.counters;
  family.has_news = false;
  return usage;
}

ProcessForest::Member* ProcessForest::find(int pid) {
  const auto found = members_.find(pid);
  return found == members_.end() ? nullptr : found->second;
}

void ProcessForest::add_member(int pid, int family) {
  if (!members_.contains(pid)) members_[pid] = &families_[family].members.emplace_back(pid, family);
}

void ProcessForest::retire(const Member& member) {
  members_.erase(member.probe.pid());
  Family& family = families_[member.family];
  const Counters gross = member.gross();
  if (member.probe.pid() == family.leader_pid) family.leader_gross = gross;

  Member* parent = find(member.probe.parent_pid());
  const bool stays_in_family = parent != nullptr && parent->family == member.family;
  if (parent != nullptr) {
    parent->departed += gross;
    parent->foreign += stays_in_family ? member.foreign : gross;
  }
  if (!stays_in_family) family.retired += gross.beyond(member.foreign);
}

}  // namespace rankscope::sampling
