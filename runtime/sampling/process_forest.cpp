#include "runtime/sampling/process_forest.hpp"

#include <vector>

#include "runtime/os/process.hpp"

namespace rankscope::sampling {

Counters ProcessForest::Member::gross() const {
  Counters sum = probe.total();
  sum += departed.beyond(probe.reaped());
  sum.raise_to(final);
  return sum;
}

int ProcessForest::lead(int pid, std::optional<int> existing) {
  const int number = existing.value_or(static_cast<int>(families_.size()));
  Family& family = existing ? families_[number] : families_.emplace_back();
  leaders_[pid] = {.family = number};
  const Member* known = find(pid);
  if (known == nullptr) add_member(pid, os::parent_of(pid).value_or(0), number);
  if (known == nullptr || known->family == number) return number;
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

void ProcessForest::adopt(int pid, int family) {
  if (find(pid) != nullptr) return;
  // Every process between it and a member must join too: its counts will pass through them.
  std::vector<int> line = {pid};
  while (find(line.back()) == nullptr && line.back() > 1) {
    const auto parent = os::parent_of(line.back());
    if (!parent) return;
    line.push_back(*parent);
  }
  if (const Member* ancestor = find(line.back())) {
    for (std::size_t i = line.size() - 1; i > 0; --i) {
      add_member(line[i - 1], line[i], ancestor->family);
    }
  } else if (line.size() > 1) {
    // In front, since children of its own may be there already.
    members_[pid] = &families_[family].members.emplace_front(pid, line[1], family);
  }
}

void ProcessForest::set_final(int pid, const Counters& usage) {
  if (Member* member = find(pid)) {
    member->final = usage;
    families_[member->family].has_news = true;
  } else if (const auto leader = leaders_.find(pid); leader != leaders_.end()) {
    Family& family = families_[leader->second.family];
    family.retired += usage.beyond(leader->second.counted);
    family.has_news = true;
  }
}

void ProcessForest::end_lead(int pid) { leaders_.erase(pid); }

FamilyUsage ProcessForest::measure(int number) {
  Family& family = families_[number];
  // Parents are read first, so a child that is still there afterwards is not in their counts.
  std::vector<int> children;
  for (Member& member : family.members) {
    children.clear();
    member.gone = !member.probe.update(children);
    for (const int child : children) add_member(child, member.probe.pid(), number);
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

void ProcessForest::add_member(int pid, int parent_pid, int family) {
  if (members_.contains(pid)) return;
  members_[pid] = &families_[family].members.emplace_back(pid, parent_pid, family);
}

void ProcessForest::retire(const Member& member) {
  members_.erase(member.probe.pid());
  Family& family = families_[member.family];
  const Counters gross = member.gross();
  if (const auto leader = leaders_.find(member.probe.pid()); leader != leaders_.end()) {
    leader->second.counted = gross;
  }

  Member* parent = find(member.probe.parent_pid());
  const bool stays_in_family = parent != nullptr && parent->family == member.family;
  if (parent != nullptr) {
    parent->departed += gross;
    parent->foreign += stays_in_family ? member.foreign : gross;
  }
  if (!stays_in_family) family.retired += gross.beyond(member.foreign);
}

}  // namespace rankscope::sampling
