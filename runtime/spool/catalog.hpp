// Everything that one node knows of a run, other than the rows in event.hpp. Times are the node's
// CLOCK_MONOTONIC. Rows refer to processes, not ranks, since a rank is known only after MPI_Init.
// Structs are stored by their `fields`. A new member goes at the end of that list.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "hdf5io/vocabulary/categories.hpp"
#include "hdf5io/vocabulary/notes.hpp"
#include "rankscope/schema.hpp"
#include "runtime/spool/event.hpp"

namespace rankscope::spool {

using TextPairs = std::vector<std::pair<std::string, std::string>>;

// The same on every node.
struct Run {
  std::string key;     // tells one run's spools from another's
  std::string output;  // where the profile was meant to go
  std::string name, command, job_id, step_id;
  TextPairs options, tags, environment;
  std::int32_t restart_count = 0;
  std::int32_t node_count = 0;  // 0 where the launcher does not say
  std::int32_t task_count = 0;
  // Only the merge knows the step's start and end exactly, so it makes these cuts.
  std::int64_t delay_ns = 0, last_ns = kNone, duration_ns = kNone;
};

// How the step ended, as far as this node can tell. The controller's word beats a node's; after
// that, the earliest ending other than "ok" is the cause of the rest.
struct Ending {
  std::string outcome = "ok";
  std::int64_t at_ns = 0;
  bool from_controller = false;
};

// The fastest round trip of one burst.
struct ClockBurst {
  std::int64_t local_ns = 0;
  std::int64_t offset_ns = 0;  // this node's clock less the first node's
  std::int64_t error_ns = 0;
};

struct Period {
  std::int64_t start_ns = 0, end_ns = 0;
};

// The middle of a timeline that outgrew its budget. Events that reach outside it, or into one of
// its excerpts, are all there.
struct Gap {
  std::int64_t start_ns = 0, end_ns = 0;
  std::int64_t events = 0;
  std::string cause;             // empty if there is no gap
  std::vector<Period> excerpts;  // ascending
};

struct Node {
  std::int32_t index = 0;  // orders the nodes; may have gaps
  std::string hostname, hwloc_xml, step_cpuset, shared_pool, cpu_model;
  std::int64_t memory_bytes = 0;
  std::vector<CpuRow> cpus;
  std::vector<GpuRow> gpus;
  std::vector<NicRow> nics;
  TextPairs versions;  // such as "slurm", "kernel", "application_mpi", "cupti"
  std::int64_t start_ns = 0, start_unix_ns = 0;
  std::int64_t end_ns = 0;         // until `finished`, the time of this checkpoint
  bool finished = false;           // false if the agent died before its tasks ended
  std::vector<ClockBurst> bursts;  // the first node has one of zeros; one that met no peer, none
  Ending ending;
  std::int64_t lost_events = 0;  // those that belong to no rank
  Gap gap;
  std::array<std::int64_t, 3> rows_skipped{};  // by stream: row numbers that are absent on purpose
  std::int64_t waits_from_ns = kNone, waits_missed = 0;  // as in /nodes
};

struct Rank {
  std::int32_t rank = 0, task = 0;
  std::string source;  // "mpi", "torchrun", "launcher" or "task"
  std::string cpuset, numa_set, bound_by, launcher_cpuset;
  std::int32_t nearest_gpu = kNone;
  std::int64_t start_ns = 0, end_ns = 0;
  std::int32_t exit_code = kNone, signal = kNone;
  bool traced = false;
  std::int64_t lost_events = 0;
};

struct Track {
  std::int32_t process = 0;
  bool is_stream = false;
  std::int64_t id = 0;
  std::int32_t gpu = kNone;
  std::string label, cpuset;
};

struct KernelConfig {
  std::array<std::int32_t, 3> grid{}, block{};
  std::int32_t registers = 0;
  std::int64_t static_shared_bytes = 0, dynamic_shared_bytes = 0, graph_id = kNone;
  auto operator<=>(const KernelConfig&) const = default;  // NOLINT(modernize-use-nullptr)
};

// One place in the code. Call paths are built of these while their names are still to be found.
struct Place {
  std::int32_t function = kNone, file = kNone, line = 0;  // The first two are names.
  std::int32_t inlined_at = kNone;                        // another place
};

// A node of the tree of call paths. It has a place, or else only a name.
struct Frame : TreeRow {
  std::int32_t place = kNone;
};

struct CommMember {
  std::int32_t comm_rank = 0, process = 0;
  // NCCL does not tell a rank its number after a split. Members are numbered in this order then.
  std::int32_t key = 0, parent_rank = kNone;
  std::int32_t rank =
      kNone;  // in place of a process, for a member that an imported file only lists
};

struct Comm {
  std::uint64_t id = 0;  // the same on every node
  std::string label;
  std::int32_t member_count = 0;
  std::vector<CommMember> members;  // those on this node
};

struct Catalog {
  Run run;
  Node node;
  std::vector<Rank> ranks;
  std::vector<ProcessRow> processes;
  std::vector<Track> tracks;
  std::vector<NameRow> names;
  std::vector<TreeRow> phases;  // A parent comes before its children, here and in `stacks`.
  std::vector<Frame> stacks;
  std::vector<Place> places;
  std::vector<KernelConfig> kernel_configs;
  std::vector<Comm> comms;
  // In these seven, a row of `processes` stands for `rank` or `source`.
  std::vector<SummaryRow> totals;
  std::vector<TrafficRow> traffic;
  std::vector<PendingRow> pending;
  std::vector<NcclCallRow> nccl_calls;
  std::vector<IoRow> io;
  std::vector<RegionRow> regions;
  std::vector<WaitRow> waits;
  std::vector<WindowRow> windows;  // by rank, before the cuts that the merge makes
  std::vector<NoteRow> notes;
};

template <typename Row>
requires requires { Row::kTable; }
void fields(auto& io, Row& it) { it.apply(io); }
void fields(auto& io, ClockBurst& it) { io(it.local_ns, it.offset_ns, it.error_ns); }
void fields(auto& io, Run& it) {
  io(it.key, it.output, it.name, it.command, it.job_id, it.step_id, it.options, it.tags,
     it.environment, it.restart_count, it.node_count, it.task_count, it.delay_ns, it.last_ns,
     it.duration_ns);
}
void fields(auto& io, Ending& it) { io(it.outcome, it.at_ns, it.from_controller); }
void fields(auto& io, Period& it) { io(it.start_ns, it.end_ns); }
void fields(auto& io, Gap& it) { io(it.start_ns, it.end_ns, it.events, it.cause, it.excerpts); }
void fields(auto& io, CpuRow& it) { io(it.os_index, it.core, it.socket, it.numa); }
void fields(auto& io, GpuRow& it) { io(it.uuid, it.pci, it.model, it.numa); }
void fields(auto& io, NicRow& it) { io(it.device, it.pci, it.numa); }
void fields(auto& io, Node& it) {
  io(it.index, it.hostname, it.hwloc_xml, it.step_cpuset, it.shared_pool, it.cpu_model,
     it.memory_bytes, it.cpus, it.gpus, it.nics, it.versions, it.start_ns, it.start_unix_ns,
     it.end_ns, it.finished, it.bursts, it.ending, it.lost_events, it.gap, it.rows_skipped,
     it.waits_from_ns, it.waits_missed);
}
void fields(auto& io, Rank& it) {
  io(it.rank, it.task, it.source, it.cpuset, it.numa_set, it.bound_by, it.launcher_cpuset,
     it.nearest_gpu, it.start_ns, it.end_ns, it.exit_code, it.signal, it.traced, it.lost_events);
}
void fields(auto& io, ProcessRow& it) {
  io(it.rank, it.pid, it.parent_pid, it.command, it.start_ns, it.end_ns, it.exit_code, it.signal,
     it.gpu_until_ns, it.world);
}
void fields(auto& io, Track& it) {
  io(it.process, it.is_stream, it.id, it.gpu, it.label, it.cpuset);
}
void fields(auto& io, TreeRow& it) { io(it.name, it.parent); }
void fields(auto& io, Frame& it) { io(it.name, it.parent, it.place); }
void fields(auto& io, Place& it) { io(it.function, it.file, it.line, it.inlined_at); }
void fields(auto& io, KernelConfig& it) {
  io(it.grid, it.block, it.registers, it.static_shared_bytes, it.dynamic_shared_bytes, it.graph_id);
}
void fields(auto& io, CommMember& it) {
  io(it.comm_rank, it.process, it.key, it.parent_rank, it.rank);
}
void fields(auto& io, Comm& it) { io(it.id, it.label, it.member_count, it.members); }

void fields(auto& io, WindowRow& it) { io(it.rank, it.start_ns, it.end_ns); }
void fields(auto& io, NoteRow& it) { io(it.severity, it.code, it.text, it.rank); }
void fields(auto& io, Catalog& it) {
  io(it.run, it.node, it.ranks, it.processes, it.tracks, it.names, it.phases, it.stacks,
     it.kernel_configs, it.comms, it.totals, it.traffic, it.pending, it.windows, it.notes,
     it.nccl_calls, it.places, it.io, it.regions, it.waits);
}

// The tables that the merge copies by the schema alone: it renumbers references and shifts times.
// In them, a `rank` holds a row of Catalog::processes.
void each_copied_table(auto& catalog, auto visit) {
  visit(catalog.node.nics);
  visit(catalog.pending);
  visit(catalog.nccl_calls);
  visit(catalog.waits);
}

inline NameRow make_name(Category category, std::string text, std::string domain = "") {
  return {std::move(text), category.text(), std::move(domain)};
}

inline NoteRow make_note(NoteCode code, std::string text, std::int32_t rank = kNone) {
  return {code->severity.text(), code.text(), std::move(text), rank};
}

}  // namespace rankscope::spool
