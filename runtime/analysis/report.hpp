// Everything that a report says. share/docs/reports.md defines the terms.
#pragma once

#include <cstdint>

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "hdf5io/model/profile.hpp"

namespace rankscope::analysis {

using namespace model;

using Ranks = std::vector<std::int32_t>;

inline double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// One quantity across ranks. A rank without it counts as zero.
struct Spread {
  std::int64_t mean_ns = 0, min_ns = 0, max_ns = 0;
  std::int32_t max_rank = -1;
};

// A place in the program, and what a thread was doing there. Any of it may be unknown.
struct Spot {
  std::string function, file;
  std::int32_t line = 0;
  std::string state, call, on;  // a word of kThreadStates, the function that it had called, a file
};

struct Finding {
  std::string kind, text;
  std::vector<std::string> evidence;
  std::int64_t cost_ns = 0;
  double share = 0;
  std::vector<std::int32_t> ranks;
  std::string name, phase, function;
  std::int64_t saving_ns = 0;
  bool saving_is_bound = false;  // it was not replayed, and may be less
  std::string pattern;
  std::int32_t world = kNone;  // an index in Report::worlds
  std::string file, state;
  std::int32_t line = 0;
  Interval example;                 // a typical wait, or empty
  bool saving_is_estimate = false;  // from the excerpts of a thinned middle

  [[nodiscard]] Spot spot() const { return {function, file, line, state}; }
  void set_spot(const Spot& spot) {
    std::tie(function, file, line, state) =
        std::tie(spot.function, spot.file, spot.line, spot.state);
  }
};

struct PathTime {
  std::int32_t rank = kNone;
  std::string phase, name, category, function;
  std::int64_t time_ns = 0;
  double share = 0;
};

struct Replayed {
  std::int64_t length_ns = 0, error_ns = 0;
  std::vector<std::int32_t> servers;
  std::vector<std::string> unseen;
};

// One thing that --what-if asks for.
struct Change {
  enum class Kind : std::uint8_t { kScale, kBalance, kNetwork, kPeers };

  std::string text;  // as it was typed
  Kind kind = Kind::kScale;
  std::optional<std::string> phase, name, category;
  std::vector<std::pair<int, int>> ranks;  // first and last; none for all
  double factor = 0;
};

struct WhatIf {
  std::vector<std::string> changes;
  std::int64_t saving_ns = 0, length_ns = 0;
  std::string text;
};

struct Efficiency {
  double parallel = 0, load_balance = 0, communication = 0;
  std::optional<double> orchestration;  // GPUs only
  std::int64_t time_ns = 0;
};

struct World {
  std::string command;
  std::int64_t ranks = 0, start_ns = 0, end_ns = 0;
  std::optional<Efficiency> efficiency;
};

struct NameTime : Name {
  std::int64_t calls = 0, bytes = 0;
  Spread total, self;
};

struct PhaseTime {
  std::string path;
  std::int64_t calls = 0;
  Spread total, work;
  std::int64_t mpi_ns = 0;
};

struct WaitTime {
  std::string kind;
  std::int32_t rank = -1;
  std::string name, phase;
  std::int64_t count = 0, rounds = 0, direct_ns = 0, indirect_ns = 0;
  std::string site;

  [[nodiscard]] std::int64_t total_ns() const { return direct_ns + indirect_ns; }
};

// Each wait is charged to the rank that it waited for, even if that one had been held up itself.
struct WholeRunWaits {
  struct Cause {
    std::string kind;
    std::int32_t rank = -1;  // -1 for several that cost little
    std::string name;
    std::int64_t calls = 0, total_ns = 0, max_ns = 0, max_start_ns = 0;
  };

  bool is_lower_bound = false;
  std::vector<Cause> causes;
  std::vector<std::int64_t> waited_ns, caused_ns;  // by rank
};

struct GpuUse {
  struct Device {
    std::string label;
    std::vector<std::int32_t> ranks;
    std::int64_t compute_ns = 0, active_ns = 0, idle_ns = 0;
    std::int64_t unknown_ns = 0;  // after its data stops
    std::int32_t gpu = kNone;
    // Its time in the kernels that other GPUs run too, and what those take for the same launches.
    std::int64_t shared_kernels_ns = 0, peers_kernels_ns = 0;
    std::int64_t shared_kernels = 0, slower_kernels = 0;
  };
  struct Idle {
    std::string host, name;
    std::int32_t phase = kNone;
    std::int64_t idle_ns = 0, before_steps_ns = 0;
    std::vector<std::size_t> devices;           // those that it keeps idle for a notable time
    std::pair<std::int64_t, Interval> first{};  // the first one's time, and the span of its gaps
  };
  struct Overlap {
    std::string what;
    std::int64_t total_ns = 0, overlapped_ns = 0;
  };
  struct Late {
    std::int32_t rank = kNone;
    std::int64_t last = 0, rounds = 0, caused_ns = 0;
  };
  struct Bandwidth {
    std::int32_t comm = kNone;
    std::string name;
    std::vector<std::int32_t> ranks;  // the members, or the source and the destination
    std::int64_t nodes = 0, bytes = 0, count = 0, time_ns = 0;
    double algorithm_bytes_per_s = 0, bus_bytes_per_s = 0;
    bool is_lower_bound = false;
  };

  std::vector<Device> devices;
  std::vector<Idle> idle;
  std::vector<Overlap> overlap;
  std::vector<Late> late;
  std::vector<Bandwidth> bandwidth;
  std::int64_t rounds_matched_by_time = 0;

  // The share of communication kernels' time in which their GPUs compute all the same.
  [[nodiscard]] double hidden_share() const {
    const auto kernels = std::ranges::find(overlap, "NCCL kernels", &Overlap::what);
    return kernels == overlap.end() ? 0 : ratio(kernels->overlapped_ns, kernels->total_ns);
  }
};

struct Traffic {
  struct SizeClass {
    std::int64_t up_to_bytes = 0, messages = 0, collectives = 0;
  };

  std::int64_t count = 0, bytes = 0, between_nodes_bytes = 0;
  std::vector<SizeClass> sizes;
  std::vector<TrafficRow> pairs;
};

struct HotFunctions {
  struct Function {
    std::string name, caller;
    Spread self;
    std::int64_t total_ns = 0;
  };
  struct Time {
    std::string name;
    std::int64_t self_ns = 0;
  };
  struct Place {
    std::string where;
    std::int64_t total_ns = 0;
    std::vector<Time> functions;
  };
  std::int64_t total_ns = 0;
  std::vector<Function> functions;
  std::vector<Place> by_rank, by_phase;
};

struct ThreadTime : Spot {
  Spread time;
};

struct StateTime {
  std::string state;
  std::int64_t time_ns = 0;
};

// Its `call` is the MPI function.
struct SiteTime : Spot {
  std::int64_t calls = 0;
  Spread time;
};

struct IoUse {
  struct File {
    std::string path;
    std::int64_t ranks = 0, opens = 0, calls = 0, read_bytes = 0, written_bytes = 0;
    Spread time;
    std::int64_t small_calls = 0, small_bytes = 0, small_ns = 0;
  };
  struct Rank {
    std::int64_t time_ns = 0, read_bytes = 0, written_bytes = 0, writing_ns = 0;
  };
  // The small files that every rank reads.
  struct Common {
    std::int64_t files = 0, time_ns = 0;
  };

  std::int64_t file_count = 0;
  std::vector<File> files;
  std::vector<Rank> ranks;
  Common common;
};

struct OpenMpUse {
  struct Efficiency {
    double parallel = 0, serial = 0, load_balance = 0, synchronisation = 0, hybrid = 0;
  };
  // What even threads would save a rank: each time that the region runs, and over the whole run.
  struct Uneven {
    std::int32_t rank = kNone;
    std::int64_t ns = 0, steady_ns = 0;
  };
  struct Region : Spot {
    std::int64_t calls = 0, threads = 0;
    Spread time;
    double waiting = 0;
    std::vector<std::int64_t> work_by_thread_ns;
    std::vector<Uneven> uneven;
  };
  struct Rank {
    std::int64_t threads = 1, cpus = 0;
    double serial_ns = 0, parallel_ns = 0, work_ns = 0, uneven_ns = 0, steady_ns = 0;
    double load = 0;  // threads for each of its CPUs
  };

  std::int64_t threads = 0;
  Spread serial;
  Efficiency efficiency;
  std::vector<Region> regions;
  std::vector<Rank> ranks;
};

struct Training {
  struct Part {
    std::string part;
    std::int64_t mean_ns = 0;
    double share = 0;
    std::int64_t kernels_ns = 0;  // in a step, of the kernels that it launches
  };
  struct Slow : Spot {
    std::int64_t step = 0, time_ns = 0;
    std::int32_t rank = kNone;
    std::string part;
  };
  struct Point {
    std::int64_t first_step = 0, median_ns = 0, max_ns = 0;
  };

  std::int64_t steps = 0, restarts = 0, warm_up_steps = 0, warm_up_ns = 0;
  std::int64_t median_ns = 0, p90_ns = 0, p99_ns = 0, max_ns = 0;
  std::vector<Part> parts;
  std::vector<Slow> slowest;
  std::vector<Point> curve;

  [[nodiscard]] std::int64_t after_warm_up_ns() const {
    std::int64_t step_ns = 0;
    for (const Part& part : parts) step_ns += part.mean_ns;
    return step_ns * (steps - warm_up_steps);
  }
};

struct MetricSummary {
  std::string name, domain, unit, kind;
  std::int64_t series = 0;
  double mean = 0, max = 0;
  std::map<std::int32_t, double> by_gpu;  // each one's mean, or a counter's last value
};

struct RankSummary : RankRow {
  std::string host, gpu;
  std::int64_t time_ns = 0, mpi_ns = 0, waited_ns = 0, caused_ns = 0;
  std::int64_t cpu_ns = 0, cpu_sampled_ns = 0;  // its CPU time, as of that moment
  std::int64_t cpu_wait_ns = 0;                 // ready to run, with no CPU free

  [[nodiscard]] std::int64_t work_ns() const { return time_ns - mpi_ns; }
};

struct Ending {
  // Ranks that were in the same call, waiting for the same ranks.
  struct Blocked {
    std::vector<std::int32_t> ranks, waits_for;
    std::string name, detail;
    std::int64_t blocked_ns = 0;
    Spot site;
    std::int64_t since_ns = 0;  // when the longest of those waits began
  };
  std::vector<std::int32_t> cycle;
  std::vector<Blocked> blocked;
};

// Ranks of a running job that are in the same place. The spot is the first one's, and its state may
// also be "ended" or "silent".
struct Stack : Spot {
  std::vector<std::int32_t> ranks;
  std::vector<std::string> frames;  // innermost first
  std::string phase;
  std::int64_t step = kNone;
  bool is_in_call = false;   // `call` is one that is recorded, and has not returned
  std::int64_t call_ns = 0;  // the longest
  double share = 0;          // the least part of the timeline that any has spent in that function
};

struct Note : NoteRow {
  std::string host;

  [[nodiscard]] bool is_placement_warning() const {
    return is_about_placement(code) && severity != Severity("info");
  }
};

// Lists are sorted largest first, except `ranks`, where the index is the rank.
struct Report {
  std::string file;
  RunInfo run;
  std::int64_t recorded_ns = 0, traced_ranks = 0, nodes = 0, events = 0, lost_events = 0;
  std::vector<std::int32_t> ranks_without_data;
  std::vector<Finding> findings;
  std::vector<PathTime> critical_path;
  std::optional<Replayed> replay;
  std::optional<WhatIf> what_if;
  std::vector<World> worlds;  // only where ranks were launched more than once
  std::optional<Efficiency> cpu_efficiency, gpu_efficiency;
  std::vector<NameTime> names;
  std::vector<PhaseTime> phases;
  std::vector<WaitTime> waits;
  std::optional<WholeRunWaits> whole_run_waits;  // only of a run that was thinned
  std::optional<GpuUse> gpu;
  Traffic messages;
  std::optional<HotFunctions> samples;
  std::vector<ThreadTime> lines;
  std::vector<StateTime> states;
  Rows<char> is_main_thread{0};  // by track
  std::vector<SiteTime> sites;
  std::optional<IoUse> io;
  std::optional<OpenMpUse> openmp;
  std::optional<Training> training;
  std::string library = "MPI";  // what the ranks' hosts communicate through
  std::vector<MetricSummary> metrics;
  std::vector<RankSummary> ranks;
  std::optional<Ending> ending;
  std::vector<Stack> stacks;  // only of a snapshot
  std::vector<Note> notes;
  std::map<std::string, std::string> environment;

  // A mean over ranks leaves out those of which nothing is known.
  [[nodiscard]] std::size_t ranks_with_data() const {
    return ranks.size() - ranks_without_data.size();
  }
};

// Throws std::runtime_error for a change that selects nothing.
Report analyse(const Profile& profile, const std::vector<Change>& what_if = {},
               const Progress& progress = {});

}  // namespace rankscope::analysis
