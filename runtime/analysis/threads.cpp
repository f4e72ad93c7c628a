#include "runtime/analysis/threads.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>

#include "runtime/os/text.hpp"

namespace rankscope::analysis {
namespace {

// GCC makes a function of each region, and names it after the one that it was in.
Spot region_spot(const Profile& profile, std::int32_t site) {
  Spot spot = site_of(profile, site);
  for (const std::string_view mark : {"._omp_fn.", " [clone ._omp_fn."})
    spot.function.resize(std::min(spot.function.size(), spot.function.rfind(mark)));
  if (spot.function.ends_with(" [clone ")) spot.function.resize(spot.function.rfind(" [clone "));
  if (spot.function.empty()) spot.function = "(unknown)";
  return spot;
}

std::set<int> cpus_in(std::string_view list) {
  constexpr int kMostCpus = 8192;
  std::set<int> cpus;
  for (const std::string_view run : os::split(list, ',')) {
    const int first = os::to_integer<int>(run.substr(0, run.find('-'))).value_or(kMostCpus);
    const int last = os::to_integer<int>(run.substr(run.find('-') + 1)).value_or(0);
    for (int cpu = std::max(first, 0); cpu <= last && cpu < kMostCpus; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

// Threads for each of the rank's CPUs, counting those of the other ranks that may use them.
void measure_load(const Profile& profile, std::vector<OpenMpUse::Rank>& ranks) {
  std::vector<std::set<int>> cpus(ranks.size());
  for (const Track& track : profile.tracks) {
    if (track.rank >= 0 && ranks[track.rank].threads > 1)
      cpus[track.rank].merge(cpus_in(track.cpuset));
  }
  std::map<std::pair<std::int32_t, int>, double> loads;  // by node and CPU
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const int cpu : cpus[rank])
      loads[{profile.ranks[rank].node, cpu}] += ratio(ranks[rank].threads, cpus[rank].size());
  }
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    ranks[rank].cpus = std::ssize(cpus[rank]);
    for (const int cpu : cpus[rank])
      ranks[rank].load += ratio(loads[{profile.ranks[rank].node, cpu}], cpus[rank].size());
  }
}

class RegionSums {
 public:
  RegionSums(const Profile& profile, OpenMpUse& use) : profile_(profile), use_(use) {}

  // One rank's threads in one region.
  void add(std::span<const RegionRow> threads) {
    const RegionRow& first = threads.front();
    double total_ns = 0;
    double work_ns = -static_cast<double>(first.mpi_ns);
    double most_ns = 0;
    Sums& sums = regions_[first.site];
    for (const RegionRow& row : threads) {
      const std::int64_t own_ns = std::max(row.work_ns - row.mpi_ns, 0L);
      total_ns += row.total_ns;
      work_ns += row.work_ns;
      most_ns = std::max<double>(most_ns, own_ns);
      sums.by_thread[row.thread] += own_ns;
    }
    const double team = std::max(ratio(total_ns, first.total_ns), 1.0);
    work_ns = std::max(work_ns, 0.0);
    const std::int64_t time_ns = std::max(first.total_ns - first.mpi_ns, 0L);
    const double busiest_ns = std::clamp<double>(first.busiest_ns - first.mpi_ns,
                                                 std::min<double>(most_ns, time_ns), time_ns);
    OpenMpUse::Rank& rank = use_.ranks[first.rank];
    rank.threads = std::max<std::int64_t>(rank.threads, threads.back().thread + 1L);
    rank.parallel_ns += time_ns;
    rank.work_ns += work_ns;
    const double uneven_ns = std::max(busiest_ns - work_ns / team, 0.0);
    const double steady_ns = std::max(most_ns - work_ns / team, 0.0);
    rank.uneven_ns += uneven_ns;
    rank.steady_ns += steady_ns;
    OpenMpUse::Region& region = sums.region;
    region.calls += first.calls;
    region.threads = std::max(region.threads, std::ssize(threads));
    sums.time.add(first.rank, time_ns);
    sums.work_ns += work_ns;
    sums.capacity_ns += team * time_ns;
    region.uneven.push_back({first.rank, std::llround(uneven_ns), std::llround(steady_ns)});
  }

  void finish(std::size_t ranks) {
    for (auto& [site, sums] : regions_) {
      OpenMpUse::Region& region = use_.regions.emplace_back(std::move(sums.region));
      static_cast<Spot&>(region) = region_spot(profile_, site);
      region.time = sums.time.over(ranks);
      region.waiting = 1 - std::min(ratio(sums.work_ns, sums.capacity_ns), 1.0);
      for (const auto& [thread, ns] : sums.by_thread)
        region.work_by_thread_ns.push_back(std::llround(ratio(ns, region.uneven.size())));
    }
    keep_largest(use_.regions,
                 [](const OpenMpUse::Region& region) { return region.time.mean_ns + 1; });
  }

 private:
  struct Sums {
    OpenMpUse::Region region;
    SpreadBuilder time;
    double work_ns = 0, capacity_ns = 0;
    std::map<std::int32_t, double> by_thread;
  };

  const Profile& profile_;
  OpenMpUse& use_;
  std::map<std::int32_t, Sums> regions_;
};

class ThreadFinder {
 public:
  ThreadFinder(const Measurements& measured, Findings& findings)
      : measured_(measured),
        report_(measured.report),
        use_(*report_.openmp),
        findings_(findings),
        budget_{1.0 * report_.ranks_with_data(),
                std::ranges::max(report_.ranks, {}, &RankSummary::time_ns).time_ns} {}

  void find_uneven_regions() {
    for (const OpenMpUse::Region& region :
         std::span(use_.regions).first(std::min(use_.regions.size(), kMaxPerKind))) {
      // Where threads take turns on a core, the one that had to queue only seems the busier.
      const auto cost_of = [&](const OpenMpUse::Uneven& it) {
        return is_crowded(it.rank) ? it.steady_ns : it.ns;
      };
      std::int64_t cost_ns = 0;
      std::int64_t most_ns = 0;
      for (const OpenMpUse::Uneven& it : region.uneven) {
        cost_ns = saturating_sum(cost_ns, cost_of(it));
        most_ns = std::max(most_ns, cost_of(it));
      }
      if (!findings_.matters(cost_ns, budget_, kDiffuse)) continue;
      Loss& loss = findings_.add("thread-imbalance", cost_ns, budget_);
      for (const OpenMpUse::Uneven& it : region.uneven) {
        if (2 * cost_of(it) >= most_ns) loss.ranks.push_back(it.rank);
      }
      loss.set_spot(region);
      const std::vector<std::int64_t>& work_ns = region.work_by_thread_ns;
      const auto [least, most] = std::ranges::minmax_element(work_ns);
      loss.text = fmt::format(
          "Threads are uneven in the parallel region of {}, which costs {} {} ({} of the run).",
          place_text(region), whose(loss), os::format_duration(cost_ns / std::ssize(region.uneven)),
          os::format_percent(loss.share));
      loss.evidence = {*most - *least >= most_ns / 2
                           ? fmt::format("Thread {} works for {} and thread {} for {}: try "
                                         "`schedule(dynamic)`, or another split.",
                                         most - work_ns.begin(), os::format_duration(*most),
                                         least - work_ns.begin(), os::format_duration(*least))
                           : "Which thread has most work varies from one time to the next."};
    }
  }

  void find_serial_time() {
    // A library that uses threads for a moment does not make the program a threaded one.
    constexpr double kLeastParallel = 0.005;
    double cost_ns = 0;
    double serial_ns = 0;
    double parallel_ns = 0;
    Ranks ranks;
    for (std::int32_t rank = 0; rank < std::ssize(use_.ranks); ++rank) {
      const OpenMpUse::Rank& own = use_.ranks[rank];
      if (own.threads < 2) continue;
      ranks.push_back(rank);
      serial_ns += own.serial_ns;
      parallel_ns += own.parallel_ns;
      cost_ns += own.serial_ns * (1 - 1.0 / own.threads);
    }
    // Nor does a host that feeds a GPU, or trains a model, need to be.
    if (report_.gpu || report_.training || parallel_ns < kLeastParallel * serial_ns ||
        !findings_.matters(std::llround(cost_ns), budget_, kInherent)) {
      return;
    }
    Loss& loss = findings_.add("serial", std::llround(cost_ns), budget_);
    const Samples& samples = measured_.samples;
    const Samples::Excess where =
        samples.locate(ranks, measured_.setting.profile.span, [&](const SampleRow& sample) {
          const CallPaths::Frame& path = samples.paths()[sample.stack];
          return samples.is_main(sample) && !path.is_in_region && !path.is_in_mpi &&
                 thread_state_at(sample.state) != ThreadState("child");
        });
    loss.ranks = ranks;
    loss.set_spot(where.spot);
    loss.text = fmt::format(
        "{} of the work is serial: one thread runs while the other {} no region to work in, for {} "
        "on {}{}.",
        os::format_percent(ratio(serial_ns, serial_ns + parallel_ns)),
        use_.threads == 2 ? "has" : fmt::format("{} have", use_.threads - 1),
        os::format_duration(std::llround(ratio(serial_ns, ranks.size()))), whose(loss),
        where.own_ns > 0 ? ", most of all in " + place_text(where.spot) : "");
    if (where.own_ns > 0)
      loss.evidence = {fmt::format("{} of it is there, {}.",
                                   os::format_duration(std::min<std::int64_t>(
                                       where.own_ns, std::llround(ratio(serial_ns, ranks.size())))),
                                   doing_text(where.spot))};
  }

  void find_crowding() {
    double cost_ns = 0;
    Ranks ranks;
    for (std::int32_t rank = 0; rank < std::ssize(use_.ranks); ++rank) {
      const OpenMpUse::Rank& own = use_.ranks[rank];
      if (!is_crowded(rank)) continue;
      ranks.push_back(rank);
      // Threads that had nothing to do lose nothing by queueing.
      const std::int64_t queued_ns =
          std::max(report_.ranks[rank].cpu_wait_ns, measured_.samples.queued_ns(rank));
      const double shared_ns = report_.ranks[rank].time_ns - own.serial_ns - own.steady_ns;
      const double crowd = own.load >= kCrowded ? own.load : own.threads;
      cost_ns += std::clamp<double>(shared_ns * (1 - 1 / crowd), 0, queued_ns);
    }
    if (!findings_.matters(std::llround(cost_ns), budget_, kDiffuse)) return;
    const OpenMpUse::Rank& first = use_.ranks[ranks[0]];
    const bool has_cores = has_cpus_for_all(report_.ranks[ranks[0]].node);
    Loss& loss = findings_.add(has_cores ? "threads-on-one-core" : "too-many-threads",
                               std::llround(cost_ns), budget_);
    loss.ranks = ranks;
    const std::string cost =
        fmt::format("which costs {} ({} of the run)",
                    os::format_duration(std::llround(ratio(cost_ns, ranks.size()))),
                    os::format_percent(loss.share));
    if (has_cores) {
      loss.text =
          fmt::format("The threads of {} are crowded on {} while others are free, {}.", whose(loss),
                      first.load < kCrowded ? "one CPU" : os::counted(first.cpus, "CPU"), cost);
      loss.evidence = {
          "Check the launcher's binding, `OMP_PROC_BIND` and `OMP_PLACES`. By default, `mpirun` "
          "can bind a rank to one core."};
    } else {
      loss.text = fmt::format(
          "There are more threads than cores: {} has {} on {}{}, {}.",
          ranks.size() == 1 ? os::format_ranks(ranks) : "each of " + os::format_ranks(ranks),
          os::counted(first.threads, "thread"), os::counted(first.cpus, "CPU"),
          first.load * first.cpus > first.threads + 0.5 ? " that other ranks use too" : "", cost);
      loss.evidence = {
          "Give each rank more CPUs, as with `--cpus-per-task`, or lower `OMP_NUM_THREADS`."};
    }
  }

 private:
  static constexpr double kCrowded = 1.25;

  [[nodiscard]] bool is_crowded(std::int32_t rank) const {
    return use_.ranks[rank].threads > 1 &&
           (use_.ranks[rank].load >= kCrowded ||
            std::ranges::any_of(report_.notes, [&](const Note& note) {
              return note.rank == rank && note.code == NoteCode("placement-squeezed-threads");
            }));
  }

  [[nodiscard]] bool has_cpus_for_all(std::int32_t node) const {
    double threads = 0;
    for (std::size_t rank = 0; rank < use_.ranks.size(); ++rank)
      threads += report_.ranks[rank].node == node ? std::max(use_.ranks[rank].threads, 1L) : 0;
    return threads <
           kCrowded * std::ssize(cpus_in(measured_.setting.profile.nodes[node].step_cpuset));
  }

  [[nodiscard]] std::string whose(const Finding& finding) const {
    return finding.ranks.size() > 1 && finding.ranks.size() == report_.ranks.size()
               ? "each rank"
               : os::format_ranks(finding.ranks);
  }

  const Measurements& measured_;
  const Report& report_;
  const OpenMpUse& use_;
  Findings& findings_;
  Budget budget_;
};

}  // namespace

// The rows come by rank, then by region, then by thread.
std::optional<OpenMpUse> measure_openmp(const Profile& profile, const Report& report) {
  OpenMpUse use{.ranks = std::vector<OpenMpUse::Rank>(
                    profile.reader.rows(RegionRow::kTable) > 0 ? profile.ranks.size() : 0)};
  RegionSums sums(profile, use);
  std::vector<RegionRow> threads;
  for (Scan<RegionRow> rows(profile.reader); const RegionRow* row = rows.next();) {
    if (row->rank < 0 || row->thread < 0) continue;
    if (!threads.empty() && (row->rank != threads[0].rank || row->site != threads[0].site))
      sums.add(std::exchange(threads, {}));
    threads.push_back(*row);
  }
  if (threads.empty()) return std::nullopt;
  sums.add(threads);
  sums.finish(report.ranks_with_data());
  measure_load(profile, use.ranks);

  // Thread time, with one loss after another added to the work.
  double useful = 0;
  double with_uneven = 0;
  double with_regions = 0;
  double all = 0;
  SpreadBuilder serial;
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    OpenMpUse::Rank& own = use.ranks[rank];
    own.serial_ns = std::max(report.ranks[rank].work_ns() - own.parallel_ns, 0.0);
    serial.add(rank, std::llround(own.serial_ns));
    use.threads = std::max(use.threads, own.threads);
    useful += own.serial_ns + own.work_ns;
    with_uneven += own.serial_ns + std::min(own.work_ns + own.threads * own.uneven_ns,
                                            own.threads * own.parallel_ns);
    with_regions += own.serial_ns + own.threads * own.parallel_ns;
    all += own.threads * (own.serial_ns + own.parallel_ns);
  }
  use.serial = serial.over(0);
  use.efficiency = {ratio(useful, all), ratio(with_regions, all), ratio(useful, with_uneven),
                    ratio(with_uneven, with_regions)};
  use.efficiency.hybrid =
      use.efficiency.parallel * (report.cpu_efficiency ? report.cpu_efficiency->parallel : 1);
  return use;
}

void find_thread_losses(const Measurements& measured, Findings& findings) {
  if (!measured.report.openmp) return;
  ThreadFinder finder(measured, findings);
  finder.find_uneven_regions();
  finder.find_serial_time();
  finder.find_crowding();
}

}  // namespace rankscope::analysis
