#include "runtime/placement/planner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "runtime/placement/core_pool.hpp"

namespace rankscope::placement {
namespace {

enum class Distance { kLocal, kSameSocket, kFar };
constexpr std::array kDistances = {Distance::kLocal, Distance::kSameSocket, Distance::kFar};

// Tasks that would like CPUs from the same set.
struct Region {
  CpuSet cpus;
  std::vector<int> tasks;
};

std::vector<int> counting(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::size_t region_index(std::vector<Region>& regions, const CpuSet& cpus) {
  const std::size_t index = std::ranges::find(regions, cpus, &Region::cpus) - regions.begin();
  if (index == regions.size()) regions.push_back({.cpus = cpus});
  return index;
}

class Planner {
 public:
  Planner(const Topology& topology, const Request& request)
      : topology_(topology),
        request_(request),
        usable_(request.cpus & topology.all_cpus()),
        gpus_(request.gpus.value_or(counting(0, static_cast<int>(topology.gpus().size())))),
        own_gpus_(request.task_gpus) {
    validate();
    if (!own_gpus_.empty() && std::ranges::count(own_gpus_, own_gpus_[0]) == request.tasks) {
      gpus_ = own_gpus_[0];  // Every task sees the same ones, so none is its own.
      own_gpus_.clear();
    }
    for (const Device& gpu : topology.gpus()) {
      gpu_sockets_.push_back(topology.whole_sockets_of(gpu.local_cpus));
    }
  }

  [[nodiscard]] Plan make() const {
    Plan result{.shared_pool = request_.cpus};
    for (const CpuSet& cpus : cpusets()) {
      result.tasks.push_back({.cpuset = cpus, .numa = topology_.numa_of(cpus)});
      result.shared_pool -= cpus;
    }
    if (own_gpus_.empty()) share_out_gpus(result.tasks);
    for (std::size_t task = 0; task < own_gpus_.size(); ++task) {
      for (const Distance wanted : kDistances) {
        std::ranges::copy_if(
            own_gpus_[task], std::back_inserter(result.tasks[task].gpus),
            [&](int gpu) { return distance(gpu, result.tasks[task].cpuset) == wanted; });
      }
    }
    return result;
  }

 private:
  void validate() const {
    if (request_.tasks < 1) throw std::invalid_argument("there must be at least one task");
    if (request_.cpus_per_task < 0) throw std::invalid_argument("CPUs per task cannot be negative");
    if (usable_.empty()) {
      throw std::invalid_argument(fmt::format("the node has CPUs {}, and none of '{}'",
                                              topology_.all_cpus().to_string(),
                                              request_.cpus.to_string()));
    }
    if (!own_gpus_.empty() && std::ssize(own_gpus_) != request_.tasks) {
      throw std::invalid_argument("there must be one list of GPUs for each task");
    }
    const auto require_known = [&](const std::vector<int>& gpus) {
      for (const int gpu : gpus) {
        if (gpu >= 0 && gpu < std::ssize(topology_.gpus())) continue;
        throw std::invalid_argument(fmt::format("the node has no GPU {}", gpu));
      }
    };
    require_known(gpus_);
    std::ranges::for_each(own_gpus_, require_known);
  }

  [[nodiscard]] Distance distance(int gpu, const CpuSet& cpus) const {
    if (topology_.gpus()[gpu].local_cpus.intersects(cpus)) return Distance::kLocal;
    return gpu_sockets_[gpu].intersects(cpus) ? Distance::kSameSocket : Distance::kFar;
  }

  [[nodiscard]] CpuSet local_cpus(const std::vector<int>& gpus) const {
    CpuSet cpus;
    for (const int gpu : gpus) cpus |= topology_.gpus()[gpu].local_cpus;
    return cpus;
  }

  [[nodiscard]] std::vector<CpuSet> cpusets() const {
    const int tasks = request_.tasks;
    if (request_.policy == Policy::kNone) return std::vector<CpuSet>(tasks, usable_);
    const std::vector<Region> wishes = regions();
    const CorePool cores(topology_, usable_, CorePool::Grain::kCore);
    if (request_.cpus_per_task > 0 && request_.cpus_per_task <= usable_.size() / tasks) {
      const Demand demand{.cpus = request_.cpus_per_task};
      if (auto whole_cores = pack(cores, wishes, demand)) return *whole_cores;
      return pack({topology_, usable_, CorePool::Grain::kThread}, wishes, demand).value();
    }
    if (tasks > cores.size()) return match(cores.crowd(tasks), wishes);
    if (request_.policy == Policy::kCore) return pack(cores, wishes, {}).value();
    Demand demand{.units = cores_per_task(cores, wishes), .may_grow = true};
    auto placed = pack(cores, wishes, demand);
    demand.may_grow = false;
    // One region may have grown into cores that another's tasks then lacked.
    std::vector<CpuSet> sets = placed ? *placed : pack(cores, wishes, demand).value();
    // Idle cores would make the profiled run slower than the real one.
    if (request_.policy == Policy::kAuto) CorePool(cores).top_up(sets, cores.size() / tasks);
    return sets;
  }

  [[nodiscard]] std::vector<Region> regions() const {
    std::vector<Region> found;
    if (request_.policy != Policy::kNuma) {
      for (int task = 0; task < std::ssize(own_gpus_); ++task) {
        const CpuSet near = own_gpus_[task].empty() ? usable_ : local_cpus(own_gpus_[task]);
        found[region_index(found, near)].tasks.push_back(task);
      }
      if (own_gpus_.empty() && follows_gpus()) found = regions_of_gpus();
    }
    if (found.empty()) found.push_back({usable_, counting(0, request_.tasks)});
    return found;
  }

  // With more tasks than GPUs, `auto` does not leave NUMA nodes idle for the GPUs' sake.
  [[nodiscard]] bool follows_gpus() const {
    return !gpus_.empty() &&
           (request_.policy == Policy::kGpu || request_.tasks <= std::ssize(gpus_) ||
            local_cpus(gpus_).includes(usable_));
  }

  // In the order of the GPUs, so that a program that picks its GPU by local rank finds it near.
  [[nodiscard]] std::vector<Region> regions_of_gpus() const {
    std::vector<Region> places;
    std::vector<int> gpu_counts;
    for (const int gpu : gpus_) {
      const std::size_t index = region_index(places, topology_.gpus()[gpu].local_cpus);
      gpu_counts.resize(places.size());
      ++gpu_counts[index];
    }
    const int tasks = request_.tasks;
    if (tasks < std::ssize(places)) {
      std::vector<Region> joined(tasks);
      for (std::size_t place = 0; place < places.size(); ++place) {
        const int task = static_cast<int>(place * tasks / places.size());
        joined[task] = {joined[task].cpus | places[place].cpus, {task}};
      }
      return joined;
    }
    int first = 0;
    const std::vector<int> counts = apportion(tasks, gpu_counts);
    for (std::size_t place = 0; place < places.size(); first += counts[place++]) {
      places[place].tasks = counting(first, counts[place]);
    }
    std::erase_if(places, [](const Region& place) { return place.tasks.empty(); });
    return places;
  }

  [[nodiscard]] int cores_per_task(const CorePool& cores, const std::vector<Region>& wishes) const {
    const int anywhere = cores.fair_share(usable_, request_.tasks);
    int near = cores.size() / request_.tasks;
    for (const Region& region : wishes) {
      const int share = cores.fair_share(region.cpus, static_cast<int>(region.tasks.size()));
      if (region.cpus.intersects(usable_)) near = std::min(near, std::max(share, 1));
    }
    // Only `gpu` gives up more than half of a task's cores to be near its GPU.
    const bool worth_it = request_.policy == Policy::kGpu || 2 * near >= anywhere;
    return worth_it ? std::min(near, anywhere) : anywhere;
  }

  // Each region's tasks get its CPUs; those left over get its sockets', and then any.
  [[nodiscard]] std::optional<std::vector<CpuSet>> pack(CorePool pool, std::vector<Region> waiting,
                                                        Demand demand) const {
    std::ranges::stable_sort(waiting, {}, [](const Region& region) { return region.cpus.size(); });
    std::vector<CpuSet> placed(request_.tasks);
    bool displaced = false;
    for (const Distance reach : kDistances) {
      for (Region& region : waiting) {
        if (reach == Distance::kSameSocket) region.cpus = topology_.whole_sockets_of(region.cpus);
        if (reach == Distance::kFar) region.cpus = usable_;
        std::vector<CpuSet> taken =
            pool.take(region.cpus, static_cast<int>(region.tasks.size()), demand);
        sort_in_hardware_order(taken);
        for (std::size_t index = 0; index < taken.size(); ++index) {
          placed[region.tasks[index]] = taken[index];
        }
        region.tasks.erase(region.tasks.begin(), region.tasks.begin() + std::ssize(taken));
      }
      std::erase_if(waiting, [](const Region& region) { return region.tasks.empty(); });
      displaced |= !waiting.empty();
    }
    if (!waiting.empty()) return std::nullopt;
    if (displaced && own_gpus_.empty()) sort_in_hardware_order(placed);
    return placed;
  }

  void sort_in_hardware_order(std::vector<CpuSet>& sets) const {
    const std::vector<Cpu>& cpus = topology_.cpus();
    std::vector<std::pair<std::ptrdiff_t, std::size_t>> order;
    for (std::size_t index = 0; index < sets.size(); ++index) {
      const auto first = std::ranges::find_if(
          cpus, [&](const Cpu& cpu) { return sets[index].contains(cpu.os_index); });
      order.emplace_back(first - cpus.begin(), index);
    }
    std::sort(order.begin(), order.end());
    std::vector<CpuSet> sorted;
    sorted.reserve(sets.size());
    for (const auto& [position, index] : order) sorted.push_back(std::move(sets[index]));
    sets = std::move(sorted);
  }

  // Gives each task that has GPUs of its own a set near them, while such sets last.
  [[nodiscard]] std::vector<CpuSet> match(std::vector<CpuSet> sets,
                                          const std::vector<Region>& wishes) const {
    if (own_gpus_.empty()) return sets;
    std::vector<CpuSet> placed(sets.size());
    for (const bool near_only : {true, false}) {
      for (const Region& region : wishes) {
        auto next = sets.begin();
        for (const int task : region.tasks) {
          if (!placed[task].empty()) continue;
          next = std::find_if(next, sets.end(), [&](const CpuSet& set) {
            return set.intersects(near_only ? region.cpus : usable_);
          });
          if (next != sets.end()) std::swap(placed[task], *next);
        }
      }
    }
    return placed;
  }

  // An even load on the GPUs matters more than their distance.
  void share_out_gpus(std::vector<TaskPlacement>& tasks) const {
    if (gpus_.empty()) return;
    const std::size_t even = tasks.size() / gpus_.size();
    std::size_t spare = tasks.size() % gpus_.size();
    std::vector<std::size_t> load(topology_.gpus().size());
    for (const Distance wanted : kDistances) {
      for (TaskPlacement& task : tasks) {
        if (!task.gpus.empty()) continue;
        int best = -1;
        for (const int gpu : gpus_) {
          const bool full = load[gpu] >= even + (spare > 0 ? 1 : 0);
          if (full || distance(gpu, task.cpuset) != wanted) continue;
          if (best < 0 || load[gpu] < load[best]) best = gpu;
        }
        if (best < 0) continue;
        task.gpus.push_back(best);
        if (++load[best] > even) --spare;
      }
    }
    for (const int gpu : gpus_) {
      if (load[gpu] == 0) give_to_a_local_task(gpu, tasks);
    }
  }

  void give_to_a_local_task(int gpu, std::vector<TaskPlacement>& tasks) const {
    TaskPlacement* best = nullptr;
    for (TaskPlacement& task : tasks) {
      if (distance(gpu, task.cpuset) != Distance::kLocal) continue;
      if (best == nullptr || task.gpus.size() < best->gpus.size()) best = &task;
    }
    if (best != nullptr) best->gpus.push_back(gpu);
  }

  const Topology& topology_;
  const Request& request_;
  CpuSet usable_;
  std::vector<int> gpus_;
  std::vector<std::vector<int>> own_gpus_;
  std::vector<CpuSet> gpu_sockets_;
};

}  // namespace

Policy parse_policy(std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames = {"auto", "numa", "core", "gpu", "none"};
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<Policy>(found - kNames.begin());
  throw std::invalid_argument(fmt::format("'{}' is not auto, numa, core, gpu or none", name));
}

Plan plan(const Topology& topology, const Request& request) {
  return Planner(topology, request).make();
}

}  // namespace rankscope::placement
