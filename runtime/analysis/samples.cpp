#include "runtime/analysis/samples.hpp"

#include <cmath>
#include <map>

namespace rankscope::analysis {
namespace {

constexpr Interval kWholeRun{std::numeric_limits<std::int64_t>::min(),
                             std::numeric_limits<std::int64_t>::max()};

std::uint64_t key_of(const SampleRow& sample) { return pair_key(sample.stack, sample.state); }

}  // namespace

Samples::Samples(const Profile& profile, const HostTime& host)
    : profile_(profile),
      paths_(profile),
      is_main_(profile.tracks.size()),
      collecting_ns_(profile.ranks.size()),
      queued_ns_(profile.ranks.size()) {
  Rows<char> has_member(profile.ranks.size());
  for (std::int32_t process = 0; profile.processes.has(process); ++process)
    has_member[profile.processes[process].rank] |= static_cast<char>(host.takes_part(process));
  for (std::int32_t row = 0; profile.tracks.has(row); ++row) {
    const Track& track = profile.tracks[row];
    const bool is_first = track.id == profile.processes[track.process].pid;
    is_main_[row] = static_cast<char>(
        has_member[track.rank] != 0
            ? is_first && host.takes_part(track.process)
            : is_first || track.label.starts_with("child " + std::to_string(track.id) + " "));
  }
  std::vector<bool> sampled(profile.ranks.size());
  double running_ns = 0;
  double squares = 0;
  for_each({}, kWholeRun, [&](const SampleRow& sample) {
    sampled[sample.rank] = true;
    if (const std::int64_t ns = work_ns(sample); ns > 0) work_[key_of(sample)] += ns;
    if (is_main(sample) && paths_[sample.stack].is_collecting)
      collecting_ns_[sample.rank] += sample.weight_ns;
    if (thread_state_at(sample.state) == ThreadState("queued"))
      queued_ns_[sample.rank] += sample.wait_ns;
    running_ns += sample.weight_ns;
    squares += 1.0 * sample.weight_ns * sample.weight_ns;
  });
  sampled_ranks_ = std::count(sampled.begin(), sampled.end(), true);
  period_ns_ = ratio(squares, running_ns);
}

void Samples::for_each(const Ranks& ranks, Interval span,
                       const std::function<void(const SampleRow&)>& visit) const {
  Selection selection = profile_.select({});
  selection.from_ns = std::max(selection.from_ns, span.start_ns);
  selection.to_ns = std::min(selection.to_ns, span.end_ns);
  selection.ranks = ranks;
  for (Scan<SampleRow> rows(profile_.reader, selection); const SampleRow* row = rows.next();) {
    if (profile_.world >= 0 && profile_.tracks[row->track].rank < 0) continue;
    if (row->rank >= 0 && row->stack >= 0) visit(*row);
  }
}

bool is_wrapper_waiting(const Profile& profile, const CallPaths& paths, const SampleRow& sample) {
  return thread_state_at(sample.state) == ThreadState("child") && !paths[sample.stack].is_python &&
         profile.processes[profile.tracks[sample.track].process].world < 0;
}

std::int64_t Samples::main_ns(const SampleRow& sample) const {
  const bool counts = is_main(sample) && !is_wrapper_waiting(profile_, paths_, sample);
  return counts ? sample.weight_ns + sample.wait_ns : 0;
}

// A helper that is blocked has nothing to do, but a main thread that is blocked holds its rank up.
std::int64_t Samples::work_ns(const SampleRow& sample) const {
  const CallPaths::Frame& path = paths_[sample.stack];
  if (path.is_in_mpi || path.waits_in_openmp) return 0;
  return is_main(sample) ? main_ns(sample) : sample.weight_ns;
}

void Samples::describe(Report& report) const {
  report.samples = find_hot_functions(profile_);
  report.is_main_thread = is_main_;
  struct Row {
    std::map<std::int32_t, std::int64_t> by_rank;
    std::map<std::uint64_t, std::int64_t> by_path;
    std::map<std::int32_t, std::int64_t> by_line;
  };
  // One row for a function's own work, and one for each of its lines and calls that wait.
  std::map<std::tuple<std::int32_t, std::int32_t, std::int32_t>, Row> rows;
  std::vector<std::int64_t> states(std::size(kThreadStates));
  for_each({}, kWholeRun, [&](const SampleRow& sample) {
    const std::int64_t ns = main_ns(sample);
    if (ns <= 0) return;
    const CallPaths::Frame& path = paths_[sample.stack];
    const ThreadState state = thread_state_at(sample.state);
    states[state.index()] += ns;
    const bool is_ready = state == ThreadState("running") || state == ThreadState("queued");
    const std::int32_t line = profile_.lines[path.chief].line;
    const int kind = path.is_in_mpi         ? -1
                     : path.waits_in_openmp ? -2
                     : path.is_collecting   ? -3
                     : is_ready             ? 0
                                            : sample.state;
    Row& row =
        rows[{profile_.stacks[path.chief].name, kind == 0 || path.is_collecting ? 0 : line, kind}];
    row.by_rank[sample.rank] += ns;
    row.by_line[line] += ns;
    row.by_path[key_of(sample)] += ns;
  });
  for (const auto& [key, row] : rows) {
    const auto line =
        std::ranges::max_element(row.by_line, {}, [](const auto& entry) { return entry.second; });
    std::map<std::tuple<std::string, std::string, std::string>, std::int64_t> doings;
    ThreadTime& time = report.lines.emplace_back();
    std::int64_t most_ns = 0;
    for (const auto& [path, ns] : row.by_path) {
      const Spot spot = paths_.spot_of(first_of(path), thread_state_at(second_of(path)));
      if (spot.line != line->first) continue;
      if (const std::int64_t sum_ns = doings[{spot.state, spot.call, spot.on}] += ns;
          sum_ns > most_ns) {
        most_ns = sum_ns;
        static_cast<Spot&>(time) = spot;
      }
    }
    SpreadBuilder spread;
    std::int64_t total_ns = 0;
    for (const auto& [rank, ns] : row.by_rank) {
      spread.add(rank, ns);
      total_ns += ns;
    }
    time.time = spread.over(sampled_ranks_);
    if (std::get<2>(key) == 0 && 2 * most_ns < total_ns) time.call.clear();
  }
  keep_largest(report.lines, [](const ThreadTime& row) { return row.time.mean_ns; });
  for (const std::size_t state : largest(states))
    report.states.push_back({std::string(kThreadStates[state].key),
                             states[state] / static_cast<std::int64_t>(sampled_ranks_)});
}

Samples::Excess Samples::largest_excess(const Ranks& ranks) const {
  constexpr double kDeviations = 2.5;
  if (ranks.empty() || ranks.size() >= sampled_ranks_) return {};
  const auto own_ranks = static_cast<double>(ranks.size());
  const double other_ranks = static_cast<double>(sampled_ranks_) - own_ranks;
  PathTimes own;
  for_each(ranks, kWholeRun, [&](const SampleRow& sample) {
    if (const std::int64_t ns = work_ns(sample); ns > 0) own[key_of(sample)] += ns;
  });
  PathTimes excess;
  for (const auto& [key, all_ns] : work_) {
    const double own_ns = own.contains(key) ? own.at(key) : 0;
    excess[key] = own_ns / own_ranks - (all_ns - own_ns) / other_ranks;
  }
  Excess found{paths_.locate(excess)};
  const double own_sum_ns = paths_.time_in(own, found.function);
  const double own_ns = own_sum_ns / own_ranks;
  const double others_ns = (paths_.time_in(work_, found.function) - own_sum_ns) / other_ranks;
  // Counts of samples vary by about their square root.
  if (own_ns - others_ns <
      kDeviations * std::sqrt((own_ns / own_ranks + others_ns / other_ranks) * period_ns_))
    return {};
  found.own_ns = std::llround(own_ns);
  found.others_ns = std::llround(others_ns);
  return found;
}

Samples::Excess Samples::locate(const Ranks& ranks, Interval span, const Filter& filter) const {
  constexpr double kFewestSamples = 3;
  PathTimes times;
  // A main thread's rows stand for up to about a second from their time on.
  for_each(ranks, {span.start_ns - 2 * kSecondNs, span.end_ns}, [&](const SampleRow& sample) {
    const std::int64_t ns =
        sample.weight_ns + sample.wait_ns - std::max(span.start_ns - sample.time_ns, 0L);
    const bool is_inside = sample.time_ns >= span.start_ns || (sample.wait_ns > 0 && ns > 0);
    if (is_inside && filter(sample))
      times[key_of(sample)] += std::min(ns, span.end_ns - sample.time_ns);
  });
  Excess found{paths_.locate(times)};
  const double sum_ns = paths_.time_in(times, found.function);
  if (sum_ns < kFewestSamples * period_ns_) return {};
  found.own_ns = std::llround(ratio(sum_ns, ranks.empty() ? sampled_ranks_ : ranks.size()));
  return found;
}

std::vector<Spot> Samples::whereabouts(
    const std::vector<std::pair<std::int32_t, std::int64_t>>& ranks_since) const {
  const std::map<std::int32_t, std::int64_t> since_ns(ranks_since.begin(), ranks_since.end());
  std::map<std::int32_t, PathTimes> times;
  Ranks ranks;
  for (const auto& [rank, ns] : since_ns) ranks.push_back(rank);
  if (ranks.empty()) return {};
  for_each(ranks, kWholeRun, [&](const SampleRow& sample) {
    const std::int64_t ns =
        std::min(main_ns(sample), sample.time_ns + sample.wait_ns - since_ns.at(sample.rank));
    if (ns > 0) times[sample.rank][key_of(sample)] += ns;
  });
  std::vector<Spot> spots;
  spots.reserve(ranks_since.size());
  for (const auto& [rank, ns] : ranks_since) spots.push_back(paths_.locate(times[rank]).spot);
  return spots;
}

std::vector<std::string> Samples::hottest_outside_mpi(
    const FoldedPhases& phases, const std::vector<std::uint64_t>& places) const {
  std::unordered_map<std::uint64_t, std::map<std::int32_t, std::int64_t>> times;
  for (const std::uint64_t place : places) times[place];
  for_each({}, kWholeRun, [&](const SampleRow& sample) {
    const auto place = times.find(pair_key(sample.rank, phases.fold(sample.phase)));
    if (const std::int64_t ns = work_ns(sample); place != times.end() && ns > 0)
      place->second[profile_.stacks[paths_[sample.stack].chief].name] += ns;
  });
  std::vector<std::string> names;
  for (const std::uint64_t place : places) {
    const auto& functions = times[place];
    const auto most = std::ranges::max_element(functions, {}, [](auto& it) { return it.second; });
    names.push_back(most == functions.end() ? "" : profile_.name_text(most->first));
  }
  return names;
}

}  // namespace rankscope::analysis
