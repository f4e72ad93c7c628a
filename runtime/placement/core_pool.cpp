#include "runtime/placement/core_pool.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <numeric>

namespace rankscope::placement {
namespace {

using Level = int Cpu::*;
using Units = std::vector<CorePool::Unit>;
using Group = std::vector<int>;  // indexes into Units, in hardware order

Group free_units(const Units& units, const CpuSet& region) {
  Group group;
  for (int index = 0; index < std::ssize(units); ++index) {
    if (!units[index].taken && units[index].cpus.intersects(region)) group.push_back(index);
  }
  return group;
}

Group still_free(const Units& units, Group group) {
  std::erase_if(group, [&](int index) { return units[index].taken; });
  return group;
}

std::vector<Group> grouped(const Units& units, const Group& members, Level level) {
  std::vector<Group> groups;
  for (const int index : members) {
    const auto same = std::find_if(groups.rbegin(), groups.rend(), [&](const Group& group) {
      return units[group.front()].first.*level == units[index].first.*level;
    });
    (same == groups.rend() ? groups.emplace_back() : *same).push_back(index);
  }
  return groups;
}

// The lengths of the consecutive runs of `group` that each meet the demand.
std::vector<int> runs(const Units& units, const Group& group, Demand demand) {
  std::vector<int> lengths;
  int length = 0;
  int cpus = 0;
  for (const int index : group) {
    cpus += units[index].cpus.size();
    if (++length < demand.units || cpus < demand.cpus) continue;
    lengths.push_back(length);
    length = cpus = 0;
  }
  return lengths;
}

// Hands out the units of a group to tasks, and collects their CPUs.
class Packer {
 public:
  Packer(Units& units, Demand demand) : units_(units), demand_(demand) {}

  // Tasks that fit in a cache get one; then come NUMA nodes, sockets, and whatever is left.
  std::vector<CpuSet> pack(const Group& all, int tasks) {
    const auto in_runs = [&](const Group& group, int count, bool last) {
      take_runs(group, count, last);
    };
    const auto in_caches = [&](const Group& node, int count, bool last) {
      const int left = spread(node, &Cpu::l3, &Cpu::l3, count, last, in_runs);
      take_runs(still_free(units_, node), left, last);
    };
    int cache_room = 0;
    for (const Group& node : grouped(units_, all, &Cpu::numa)) cache_room += room(node, &Cpu::l3);
    spread(all, &Cpu::numa, cache_room >= tasks ? &Cpu::l3 : &Cpu::numa, tasks, true, in_caches);
    spread(still_free(units_, all), &Cpu::socket, &Cpu::socket, tasks - placed(), true, in_runs);
    take_runs(still_free(units_, all), tasks - placed(), true);
    return std::move(placed_);
  }

 private:
  [[nodiscard]] int placed() const { return static_cast<int>(placed_.size()); }

  // How many tasks `members` can hold, each inside one group of that level.
  [[nodiscard]] int room(const Group& members, Level inside) const {
    std::size_t tasks = 0;
    for (const Group& group : grouped(units_, members, inside)) {
      tasks += runs(units_, group, demand_).size();
    }
    return static_cast<int>(tasks);
  }

  // Returns how many tasks fit in none of the groups. `last`: no later task needs what is left.
  template <typename Place>
  int spread(const Group& members, Level level, Level inside, int tasks, bool last,
             const Place& place) {
    const std::vector<Group> groups = grouped(units_, members, level);
    std::vector<int> sizes;
    std::vector<int> limits;
    for (const Group& group : groups) {
      sizes.push_back(static_cast<int>(group.size()));
      limits.push_back(room(group, inside));
    }
    const std::vector<int> counts = apportion(tasks, sizes, limits);
    const int left = tasks - std::accumulate(counts.begin(), counts.end(), 0);
    for (std::size_t group = 0; group < groups.size(); ++group) {
      place(groups[group], counts[group], last && left == 0);
    }
    return left;
  }

  void take_runs(const Group& group, int tasks, bool last) {
    std::vector<int> lengths = runs(units_, group, demand_);
    lengths.resize(std::min<std::size_t>(lengths.size(), tasks));
    const auto spare = std::ssize(group) - std::accumulate(lengths.begin(), lengths.end(), 0);
    if (demand_.may_grow && last && spare <= std::ssize(lengths)) {
      for (int task = 0; task < spare; ++task) ++lengths[task];
    }
    auto next = group.begin();
    for (const int length : lengths) {
      CpuSet& cpus = placed_.emplace_back();
      for (const auto end = next + length; next != end; ++next) {
        cpus |= units_[*next].cpus;
        units_[*next].taken = true;
      }
    }
  }

  Units& units_;
  Demand demand_;
  std::vector<CpuSet> placed_;
};

void split_threads(const CpuSet& core, int tasks, std::vector<CpuSet>& placed) {
  const std::vector<int> threads = core.indexes();
  for (std::size_t task = 0; task < static_cast<std::size_t>(tasks); ++task) {
    const std::size_t first = task * threads.size() / tasks;
    const std::size_t end = std::max(first + 1, (task + 1) * threads.size() / tasks);
    CpuSet& cpus = placed.emplace_back();
    for (std::size_t thread = first; thread < end; ++thread) cpus.insert(threads[thread]);
  }
}

}  // namespace

std::vector<int> apportion(int count, const std::vector<int>& weights,
                           const std::vector<int>& limits) {
  std::vector<int> counts(weights.size());
  for (; count > 0; --count) {
    int best = -1;
    for (int index = 0; index < std::ssize(weights); ++index) {
      if (!limits.empty() && counts[index] >= limits[index]) continue;
      if (best < 0 || std::int64_t{weights[index]} * (counts[best] + 1) >
                          std::int64_t{weights[best]} * (counts[index] + 1)) {
        best = index;
      }
    }
    if (best < 0) break;
    ++counts[best];
  }
  return counts;
}

CorePool::CorePool(const Topology& topology, const CpuSet& cpus, Grain grain) {
  for (const Cpu& cpu : topology.cpus()) {
    if (!cpus.contains(cpu.os_index)) continue;
    if (grain == Grain::kThread || units_.empty() || units_.back().first.core != cpu.core) {
      units_.push_back({.first = cpu});
    }
    units_.back().cpus.insert(cpu.os_index);
  }
}

int CorePool::fair_share(const CpuSet& region, int tasks) const {
  const Group all = free_units(units_, region);
  const int total = static_cast<int>(all.size());
  if (total < tasks) return 0;
  int best = total / tasks;
  for (const Level level : {&Cpu::socket, &Cpu::numa}) {
    const std::vector<Group> groups = grouped(units_, all, level);
    const auto room = [&](int share) {
      return std::accumulate(groups.begin(), groups.end(), 0, [&](int sum, const Group& group) {
        return sum + static_cast<int>(group.size()) / share;
      });
    };
    int share = best;
    while (room(share) < tasks) --share;
    // A few large tasks are better off spanning groups than losing over a third of their cores.
    if (tasks >= std::ssize(groups) || 3 * share >= 2 * best) best = share;
  }
  return best;
}

std::vector<CpuSet> CorePool::take(const CpuSet& region, int tasks, Demand demand) {
  return Packer(units_, demand).pack(free_units(units_, region), tasks);
}

void CorePool::top_up(std::vector<CpuSet>& tasks, int units) {
  std::vector<Group> own(tasks.size());
  for (int index = 0; index < size(); ++index) {
    const auto owner = std::ranges::find_if(
        tasks, [&](const CpuSet& task) { return task.intersects(units_[index].cpus); });
    units_[index].taken = owner != tasks.end();
    if (units_[index].taken) own[owner - tasks.begin()].push_back(index);
  }
  // Gives the task a free unit that shares `level` with one of its own; any, for no level.
  const auto add_one = [&](std::size_t task, Level level) {
    const auto unit = std::ranges::find_if(units_, [&](const Unit& free) {
      return !free.taken && (level == nullptr || std::ranges::any_of(own[task], [&](int index) {
                               return units_[index].first.*level == free.first.*level &&
                                      units_[index].first.socket == free.first.socket;
                             }));
    });
    if (unit == units_.end()) return false;
    unit->taken = true;
    tasks[task] |= unit->cpus;
    own[task].push_back(static_cast<int>(unit - units_.begin()));
    return true;
  };
  // No task looks further afield while another can still find a unit nearer home.
  const std::array<Level, 4> levels{&Cpu::l3, &Cpu::numa, &Cpu::socket, nullptr};
  for (std::size_t reach = 1; reach <= levels.size(); ++reach) {
    for (std::size_t task = 0; task < tasks.size(); ++task) {
      while (std::ssize(own[task]) < units &&
             std::any_of(levels.begin(), levels.begin() + reach,
                         [&](Level level) { return add_one(task, level); })) {
      }
    }
  }
}

std::vector<CpuSet> CorePool::crowd(int tasks) const {
  Group all(units_.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<Group> nodes = grouped(units_, all, &Cpu::numa);
  // Every core has one task before any has two, and every thread before any is shared.
  int threads = 0;
  for (const Unit& unit : units_) threads += unit.cpus.size();
  const bool oversubscribed = tasks >= threads;
  const auto first_round = [&](int unit) { return oversubscribed ? units_[unit].cpus.size() : 1; };
  std::vector<std::vector<int>> core_room(nodes.size());
  std::vector<int> node_room;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    for (const int unit : nodes[node]) {
      core_room[node].push_back(units_[unit].cpus.size() - (oversubscribed ? 0 : 1));
      tasks -= first_round(unit);
    }
    node_room.push_back(std::accumulate(core_room[node].begin(), core_room[node].end(), 0));
  }
  const std::vector<int> by_node = apportion(tasks, node_room);
  std::vector<CpuSet> placed;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    const std::vector<int> by_core = apportion(by_node[node], core_room[node]);
    for (std::size_t core = 0; core < by_core.size(); ++core) {
      const int unit = nodes[node][core];
      split_threads(units_[unit].cpus, first_round(unit) + by_core[core], placed);
    }
  }
  return placed;
}

}  // namespace rankscope::placement
