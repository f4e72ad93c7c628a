// The profile's layout, declared once: the writer creates datasets from it, the reader checks files
// against it, and a test holds the manual to both. Add at the end; never rename, retype or remove.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "constants.hpp"

namespace rankscope::schema {

inline constexpr std::string_view kFormat = "rankscope";
inline constexpr std::int32_t kFormatVersion = 1;

using rankscope::kNone, rankscope::kAny, rankscope::kProcNull;

inline constexpr std::int32_t kFlagUnfinished = 1;  // in /timeline/flag_bits

enum class Type { kInt32, kInt64, kFloat64, kText };

// A column of a table, or an attribute of a group.
struct Column {
  std::string_view name;
  Type type = Type::kInt32;
  std::string_view description;
  std::string_view unit;
  std::string_view refers_to;    // the table whose rows it numbers
  std::int64_t missing = kNone;  // what an absent integer column reads as
  bool optional = false;         // written only when the run used it
  bool is_moment = false;        // a time on the step's clock, not a length of time
};

struct Table {
  std::string_view name;  // its path, without the leading slash
  std::string_view description;
  std::span<const Column> columns;
  std::string_view time_column;  // what a time window selects on, if anything
  bool sorted = false;           // by time_column

  [[nodiscard]] constexpr const Column* find(std::string_view column_name) const {
    for (const Column& column : columns) {
      if (column.name == column_name) return &column;
    }
    return nullptr;
  }
};

namespace detail {

using Text = std::string_view;

constexpr Column int32(Text name, Text description, std::int64_t missing = kNone) {
  return {name, Type::kInt32, description, "", "", missing};
}
constexpr Column int64(Text name, Text description, std::int64_t missing = kNone) {
  return {name, Type::kInt64, description, "", "", missing};
}
constexpr Column ns(Text name, Text description) {
  return {name, Type::kInt64, description, "ns", "", 0};
}
constexpr Column moment(Text name, Text description) {
  Column column = ns(name, description);
  column.is_moment = true;
  return column;
}
constexpr Column bytes(Text name, Text description) {
  return {name, Type::kInt64, description, "bytes", ""};
}
constexpr Column float64(Text name, Text description) {
  return {name, Type::kFloat64, description, "", ""};
}
constexpr Column text(Text name, Text description) {
  return {name, Type::kText, description, "", ""};
}
constexpr Column row(Text name, Text table, Text description) {
  return {name, Type::kInt32, description, "", table};
}
constexpr Column optional(Column column) {
  column.optional = true;
  return column;
}

inline constexpr Column kRank = row("rank", "ranks", "Row in /ranks");
inline constexpr Column kNode = row("node", "nodes", "Row in /nodes");
inline constexpr Column kName = row("name", "names", "Row in /names");
inline constexpr Column kTrack = row("track", "tracks", "Row in /tracks");
inline constexpr Column kComm = row("comm", "comms", "Row in /comms");
inline constexpr Column kGpu = row("gpu", "topology/gpus", "Row in /topology/gpus");
inline constexpr Column kPhase =
    row("phase", "phases", "Innermost NVTX range around it, or around its launch: row in /phases");
inline constexpr Column kSite =
    row("site", "stacks", "Where the program made the call: row in /stacks");
inline constexpr Column kPeer = int32("peer", "The other rank; -2 is any, -3 MPI_PROC_NULL");
inline constexpr Column kTag = int32("tag", "Message tag; -2 is any");
inline constexpr Column kSource = int32("source", "Sending rank");
inline constexpr Column kDest = int32("dest", "Receiving rank");
inline constexpr Column kNuma = int32("numa", "OS index of its NUMA node");
inline constexpr Column kPci = text("pci", "PCI address");
inline constexpr Column kStart = moment("start_ns", "Start, from the step's start");
inline constexpr Column kEnd = moment("end_ns", "End, from the step's start");
inline constexpr Column kTime = moment("time_ns", "When it was sampled, from the step's start");
inline constexpr Column kExitCode = int32("exit_code", "Exit status; -1 if unknown or killed");
inline constexpr Column kSignal = int32("signal", "The signal that ended it, if above 0");

inline constexpr Column kRootAttributes[] = {
    text("format", "Always \"rankscope\""),
    int32("format_version", "Version of this layout"),
    text("status", "complete, or partial when events, a rank or a node are missing"),
    ns("epoch_unix_ns", "The step's start, as Unix time"),
    int32("writers", "How many MPI processes wrote the file"),
    text("transport", "What the writers communicated over, such as ucx"),
    int32("windowed", "1 if the timeline leaves out some periods or ranks", 0),
};
inline constexpr Column kRunAttributes[] = {
    ns("wall_ns", "From the step's start to its end"),
    int32("restart_count", "How often the job was requeued", 0),
    text("name", "The run's name"),
    text("command", "The command line, secrets masked"),
    text("job_id", "Slurm job, or empty"),
    text("step_id", "Slurm step, or empty"),
    text("outcome", "ok, failed, cancelled, timeout, node_fail or running"),
    text("rank_source", "What numbered the ranks"),
    text("options", "Effective options, as JSON"),
    text("tags", "The user's tags, as JSON"),
    text("versions", "Versions of rankscope and the libraries it met, as JSON"),
    text("hardware", "The machines it ran on, as JSON"),
};
inline constexpr Column kEnvironment[] = {
    text("key", "Variable that affects performance"),
    text("value", "Its value, secrets masked"),
};
inline constexpr Column kNotes[] = {
    text("severity", "info, warning or error"),
    text("code", "Stable identifier of the kind of note"),
    text("text", "The note"),
    kRank,
    kNode,
};
inline constexpr Column kNodes[] = {
    text("hostname", "The node's name"),
    row("machine", "machines", "Row in /machines"),
    text("step_cpuset", "CPUs the step was given"),
    text("shared_pool", "The step's CPUs that no task got"),
    ns("clock_offset_ns", "Its monotonic clock less the first node's; already taken out"),
    ns("clock_error_ns", "Bound on the error of that offset"),
    {"waits_from_ns", Type::kInt64, "When /waits begins to count its ranks; -1 if never", "ns"},
    int64("waits_missed", "Events since then that /waits could not take into account", 0),
};
inline constexpr Column kMachines[] = {text("hwloc_xml", "The topology, as hwloc XML")};
inline constexpr Column kCpus[] = {
    kNode,
    int32("os_index", "The CPU's number in Linux"),
    int32("core", "Its core"),
    int32("socket", "Its socket"),
    kNuma,
};
inline constexpr Column kGpus[] = {
    kNode, text("uuid", "The device's UUID"), kPci, text("model", "Product name"), kNuma,
};
inline constexpr Column kNics[] = {kNode, text("device", "Name in Linux"), kPci, kNuma};
inline constexpr Column kRanks[] = {
    kNode,
    int32("task", "The launcher's task number"),
    text("cpuset", "CPUs it was bound to, as applied"),
    text("numa_set", "NUMA nodes of those CPUs"),
    text("bound_by", "Who chose the binding"),
    kStart,
    kEnd,
    kExitCode,
    kSignal,
    int32("traced", "1 if its events are kept in /timeline", 1),
    int64("lost_events", "Events that could not be recorded", 0),
    text("launcher_cpuset", "CPUs the launcher had given it"),
    row("nearest_gpu", "topology/gpus", "The GPU it was placed beside: row in /topology/gpus"),
};
inline constexpr Column kProcesses[] = {
    kRank,
    kNode,
    int32("pid", "Process id"),
    int32("parent_pid", "Its parent's process id"),
    text("command", "Command line, secrets masked"),
    kStart,
    kEnd,
    kExitCode,
    kSignal,
    {"gpu_until_ns", Type::kInt64, "When its GPU data stops early; -1 if it does not", "ns"},
    row("world", "comms", "Its MPI_COMM_WORLD: row in /comms"),
};

inline constexpr Column kTracks[] = {
    kRank,
    row("process", "processes", "Row in /processes"),
    text("kind", "thread or stream"),
    int64("id", "Thread or stream id"),
    kGpu,
    text("label", "Name for display"),
    text("cpuset", "CPUs the thread was seen to be allowed on"),
};
inline constexpr Column kNames[] = {
    text("text", "The name, demangled"),
    text("category", "What kind of thing it names, such as mpi or kernel"),
    text("domain", "NVTX domain"),
    text("unit", "A metric's unit"),
    text("nvtx_category", "NVTX category, by name or number"),
    text("metric_kind", "gauge or counter"),
};
inline constexpr Column kPhases[] = {kName, row("parent", "phases", "Enclosing phase: row here")};
inline constexpr Column kTimeline[] = {
    kStart,
    ns("duration_ns", "Length; for merged polls, the time inside the calls"),
    kRank,
    kTrack,
    kName,
    kPhase,
    bytes("bytes", "What this rank sent or copied; for a receive, what it received"),
    kPeer,
    kTag,
    kComm,
    int32("sequence", "Number of a collective within its communicator"),
    int64("correlation", "Unique in the file; shared by a launch and its GPU work"),
    int32("calls", "1, or how many consecutive unsuccessful polls share the row", 1),
    int32("flag_bits", "Bit 0: it never ended, and lasts until its process did", 0),
    optional(row("kernel_config", "kernel_configs", "Row in /kernel_configs")),
    optional(float64("payload", "NVTX numeric payload; NaN for none")),
    optional(kSite),
};
inline constexpr Column kTimelineIndex[] = {
    int64("row", "First row of the block in /timeline"),
    moment("start_ns", "start_ns of that row"),
    moment("max_end_ns", "Latest end of any event in this block or an earlier one"),
    moment("block_end_ns", "Latest end of any event in this block alone"),
};
inline constexpr Column kKernelConfigs[] = {
    int32("grid_x", "Blocks along x"),
    int32("grid_y", "Blocks along y"),
    int32("grid_z", "Blocks along z"),
    int32("block_x", "Threads of a block along x"),
    int32("block_y", "Threads of a block along y"),
    int32("block_z", "Threads of a block along z"),
    int32("registers", "Registers per thread"),
    bytes("static_shared_bytes", "Static shared memory per block"),
    bytes("dynamic_shared_bytes", "Dynamic shared memory per block"),
    int32("graph_id", "The CUDA graph that launched it, if above 0"),
};
inline constexpr Column kWindows[] = {
    kStart, kEnd, kRank, int32("excerpt", "1 if it is an excerpt of a middle that was thinned", 0)};
inline constexpr Column kSummary[] = {
    kRank,
    kName,
    int64("calls", "Number of calls", 0),
    ns("total_ns", "Time in them"),
    ns("self_ns", "That time less the events nested in them"),
    ns("min_ns", "Shortest"),
    ns("max_ns", "Longest"),
    bytes("bytes", "Sum of their bytes"),
};
inline constexpr Column kMetrics[] = {
    kTime,
    kNode,
    kRank,
    kName,
    row("cpu", "topology/cpus", "Row in /topology/cpus"),
    kGpu,
    float64("value", "In the unit that /names gives"),
};
inline constexpr Column kComms[] = {
    text("label", "The communicator's name"),
    int32("member_count", "Its number of ranks"),
};
inline constexpr Column kCommMembers[] = {kComm, int32("comm_rank", "Rank within the communicator"),
                                          kRank};
inline constexpr Column kMessages[] = {
    kSource,
    kDest,
    kTag,
    kComm,
    bytes("bytes", "Size of the message"),
    moment("send_ns", "When the send began"),
    moment("post_ns", "When the receive was posted"),
    moment("recv_ns", "When the receive completed"),
    row("send_track", "tracks", "Thread that sent it: row in /tracks"),
    row("recv_track", "tracks", "Thread that completed the receive: row in /tracks"),
};
inline constexpr Column kTraffic[] = {kSource, kDest, int64("messages", "Number of messages", 0),
                                      bytes("bytes", "Their total size")};
inline constexpr Column kPending[] = {
    kRank,
    kName,
    kPeer,
    kTag,
    kComm,
    moment("posted_ns", "When the call or request began"),
    row("track", "tracks", "The thread that was in an MPI call: row in /tracks"),
    kSite,
};
inline constexpr Column kNcclCalls[] = {
    kRank,
    kName,
    kComm,
    int32("sequence", "Its sequence in /timeline, or a transfer's tag; -1 if it has none"),
    int32("comm_peer", "The peer of a send or receive, as a rank within the communicator"),
    bytes("bytes", "Its size, where all members must give the same"),
    moment("queued_ns", "When the call, or its group, returned"),
    int32("finished", "1 or 0, where it is known whether the GPU finished it"),
};

inline constexpr Column kSamples[] = {
    kTime,
    kRank,
    kTrack,
    kPhase,
    row("stack", "stacks", "Innermost frame: row in /stacks"),
    ns("weight_ns", "CPU time the sample stands for"),
    ns("wait_ns", "Time without a CPU that the sample stands for"),
    int32("state", "What the thread was doing; 0 is running", 0),
};
inline constexpr Column kStacks[] = {
    kName,
    row("parent", "stacks", "Calling frame: row here"),
    row("file", "names", "Its source file: row in /names"),
    int32("line", "The line that the frame was at; 0 if unknown", 0),
};
inline constexpr Column kIo[] = {
    kRank,
    row("file", "names", "The file's path: row in /names"),
    kName,
    int64("calls", "Number of calls", 0),
    ns("total_ns", "Time in them"),
    ns("max_ns", "Longest"),
    bytes("bytes", "What they read or wrote"),
};
inline constexpr Column kRegions[] = {
    kRank,
    row("site", "stacks", "Where the region is in the program: row in /stacks"),
    int32("thread", "The thread's number in the team"),
    int64("calls", "How often the thread took part", 0),
    ns("total_ns", "The region's length, over those times"),
    ns("work_ns", "The part in which this thread was not waiting in OpenMP"),
    ns("busiest_ns", "The same for whichever thread had most work each time"),
    ns("mpi_ns", "The process's time in MPI inside the region; given under thread 0"),
};

inline constexpr Column kWaits[] = {
    kRank,
    kTrack,
    row("name", "names", "The call or kernel that waited: row in /names"),
    text("kind", "late-arrival, late-sender or late-receiver"),
    int32("cause", "The rank that it waited for; -2 for several that cost little"),
    int64("calls", "How often it waited", 0),
    ns("total_ns", "The length of those waits"),
    ns("max_ns", "The longest"),
    moment("max_start_ns", "When the longest began"),
    ns("between_ns", "Further time between polls, which is waiting if the rank was off its CPU"),
};

}  // namespace detail

inline constexpr std::span<const Column> kRootAttributes = detail::kRootAttributes;
inline constexpr std::span<const Column> kRunAttributes = detail::kRunAttributes;

inline constexpr Table kTables[] = {
    {"environment", "Variables that affect performance", detail::kEnvironment},
    {"notes", "What rankscope has to say about the run", detail::kNotes},
    {"nodes", "One row per node", detail::kNodes},
    {"machines", "One row per distinct kind of node", detail::kMachines},
    {"topology/cpus", "One row per logical CPU", detail::kCpus},
    {"topology/gpus", "One row per GPU", detail::kGpus},
    {"topology/nics", "One row per network device", detail::kNics},
    {"ranks", "One row per rank; the row number is the rank", detail::kRanks},
    {"processes", "One row per process", detail::kProcesses},
    {"tracks", "One row per host thread or GPU stream", detail::kTracks},
    {"names", "Names of calls, ranges, kernels, metrics and functions", detail::kNames},
    {"phases", "The tree of nested NVTX ranges", detail::kPhases},
    {"timeline", "Every event of every rank", detail::kTimeline, "start_ns", true},
    {"timeline_index", "One row per block of /timeline", detail::kTimelineIndex},
    {"kernel_configs", "Distinct launch configurations of kernels", detail::kKernelConfigs},
    {"windows", "When events were kept", detail::kWindows},
    {"summary", "Whole-run totals per rank and name, whatever the window", detail::kSummary},
    {"metrics", "Sampled gauges and counters", detail::kMetrics, "time_ns", true},
    {"comms", "One row per communicator", detail::kComms},
    {"comm_members", "The ranks of each communicator", detail::kCommMembers},
    {"messages", "One row per matched send and receive", detail::kMessages, "send_ns"},
    {"traffic", "Whole-run point-to-point totals per pair of ranks", detail::kTraffic},
    {"pending", "Calls, requests and GPU work still open when a rank ended", detail::kPending},
    {"samples", "Call-path samples", detail::kSamples, "time_ns", true},
    {"stacks", "The tree of sampled call paths", detail::kStacks},
    {"nccl_calls", "Each process's last NCCL operations, whatever the window", detail::kNcclCalls},
    {"io", "Whole-run totals per rank, file and kind of call", detail::kIo},
    {"regions", "Whole-run totals per rank, OpenMP parallel region and thread", detail::kRegions},
    {"waits", "A long run's waits per track, call and cause, whatever was thinned", detail::kWaits},
};

// Throws std::invalid_argument for a name that is not in kTables.
constexpr const Table& table(std::string_view name) {
  for (const Table& candidate : kTables) {
    if (candidate.name == name) return candidate;
  }
  throw std::invalid_argument("a profile has no table called " + std::string(name));
}

// Throws std::invalid_argument for a column that the table does not have.
constexpr const Column& column(const Table& table, std::string_view name) {
  if (const Column* found = table.find(name)) return *found;
  throw std::invalid_argument("/" + std::string(table.name) + " has no column called " +
                              std::string(name));
}

namespace detail {

template <typename Row>
extern const Row kAnyRow;

template <typename Cell>
constexpr bool holds(Type type) {
  return type == Type::kInt32     ? std::is_same_v<Cell, std::int32_t>
         : type == Type::kInt64   ? std::is_same_v<Cell, std::int64_t>
         : type == Type::kFloat64 ? std::is_same_v<Cell, double>
                                  : std::is_same_v<Cell, std::string>;
}

}  // namespace detail

// Whether a row's members have the names, the types and the order of its table's columns.
template <typename Row>
consteval bool matches_table() {
  const std::span<const Column> columns = table(Row::kTable).columns;
  std::string_view names = Row::kColumns;
  std::size_t index = 0;
  const auto matches = [&]<typename Cell>(const Cell& listed, const auto& declared) {
    const std::string_view name = names.substr(0, names.find(", "));
    names.remove_prefix(name.size() + (name == names ? 0 : 2));
    return static_cast<const void*>(&listed) == &declared && index < columns.size() &&
           columns[index].name == name && detail::holds<Cell>(columns[index++].type);
  };
  return detail::kAnyRow<Row>.apply([&](const auto&... listed) {
    return detail::kAnyRow<Row>.apply_as_declared(
        [&](const auto&... declared) { return (matches(listed, declared) && ...); });
  }) && index == columns.size();
}

}  // namespace rankscope::schema

// Makes a struct the row of a table. `apply(use)` calls `use` with every member.
#define RANKSCOPE_ROW(table, ...)                                            \
  static constexpr std::string_view kTable = table, kColumns = #__VA_ARGS__; \
  constexpr auto apply(auto&& use) { return use(__VA_ARGS__); }              \
  constexpr auto apply(auto&& use) const { return use(__VA_ARGS__); }        \
  constexpr auto apply_as_declared(auto&& use) const {                       \
    const auto& [__VA_ARGS__] = *this;                                       \
    return use(__VA_ARGS__);                                                 \
  }

namespace rankscope {

struct VariableRow {
  std::string key, value;
  RANKSCOPE_ROW("environment", key, value)
};

struct NoteRow {
  std::string severity, code, text;
  std::int32_t rank = kNone, node = kNone;
  RANKSCOPE_ROW("notes", severity, code, text, rank, node)
};

struct NodeRow {
  std::string hostname;
  std::int32_t machine = kNone;
  std::string step_cpuset, shared_pool;
  std::int64_t clock_offset_ns = 0, clock_error_ns = 0, waits_from_ns = kNone, waits_missed = 0;
  RANKSCOPE_ROW("nodes", hostname, machine, step_cpuset, shared_pool, clock_offset_ns,
                clock_error_ns, waits_from_ns, waits_missed)
};

struct MachineRow {
  std::string hwloc_xml;
  RANKSCOPE_ROW("machines", hwloc_xml)
};

struct CpuRow {
  std::int32_t node = kNone, os_index = kNone, core = kNone, socket = kNone, numa = kNone;
  RANKSCOPE_ROW("topology/cpus", node, os_index, core, socket, numa)
};

struct GpuRow {
  std::int32_t node = kNone;
  std::string uuid, pci, model;
  std::int32_t numa = kNone;
  RANKSCOPE_ROW("topology/gpus", node, uuid, pci, model, numa)
};

struct NicRow {
  std::int32_t node = kNone;
  std::string device, pci;
  std::int32_t numa = kNone;
  RANKSCOPE_ROW("topology/nics", node, device, pci, numa)
};

struct RankRow {
  std::int32_t node = kNone, task = kNone;
  std::string cpuset, numa_set, bound_by;
  std::int64_t start_ns = 0, end_ns = 0;
  std::int32_t exit_code = kNone, signal = kNone, traced = 1;
  std::int64_t lost_events = 0;
  std::string launcher_cpuset;
  std::int32_t nearest_gpu = kNone;
  RANKSCOPE_ROW("ranks", node, task, cpuset, numa_set, bound_by, start_ns, end_ns, exit_code,
                signal, traced, lost_events, launcher_cpuset, nearest_gpu)
};

struct ProcessRow {
  std::int32_t rank = kNone, node = kNone, pid = kNone, parent_pid = kNone;
  std::string command;
  std::int64_t start_ns = 0, end_ns = 0;
  std::int32_t exit_code = kNone, signal = kNone;
  std::int64_t gpu_until_ns = kNone;
  std::int32_t world = kNone;
  RANKSCOPE_ROW("processes", rank, node, pid, parent_pid, command, start_ns, end_ns, exit_code,
                signal, gpu_until_ns, world)
};

struct TrackRow {
  std::int32_t rank = kNone, process = kNone;
  std::string kind;
  std::int64_t id = kNone;
  std::int32_t gpu = kNone;
  std::string label, cpuset;
  RANKSCOPE_ROW("tracks", rank, process, kind, id, gpu, label, cpuset)
};

struct NameRow {
  std::string text, category, domain, unit, nvtx_category, metric_kind;
  bool operator==(const NameRow&) const = default;
  RANKSCOPE_ROW("names", text, category, domain, unit, nvtx_category, metric_kind)
};

struct TreeRow {
  std::int32_t name = kNone, parent = kNone;
};

struct PhaseRow : TreeRow {
  RANKSCOPE_ROW("phases", name, parent)
};

struct EventRow {
  std::int64_t start_ns = 0, duration_ns = 0;
  std::int32_t rank = kNone, track = kNone, name = kNone, phase = kNone;
  std::int64_t bytes = kNone;
  std::int32_t peer = kNone, tag = kNone, comm = kNone, sequence = kNone;
  std::int64_t correlation = kNone;
  std::int32_t calls = 1, flag_bits = 0, kernel_config = kNone;
  double payload = 0;
  std::int32_t site = kNone;
  RANKSCOPE_ROW("timeline", start_ns, duration_ns, rank, track, name, phase, bytes, peer, tag, comm,
                sequence, correlation, calls, flag_bits, kernel_config, payload, site)
};

struct TimelineIndexRow {
  std::int64_t row = kNone, start_ns = 0, max_end_ns = 0, block_end_ns = 0;
  RANKSCOPE_ROW("timeline_index", row, start_ns, max_end_ns, block_end_ns)
};

struct KernelConfigRow {
  std::int32_t grid_x = kNone, grid_y = kNone, grid_z = kNone, block_x = kNone, block_y = kNone,
               block_z = kNone, registers = kNone;
  std::int64_t static_shared_bytes = kNone, dynamic_shared_bytes = kNone;
  std::int32_t graph_id = kNone;
  RANKSCOPE_ROW("kernel_configs", grid_x, grid_y, grid_z, block_x, block_y, block_z, registers,
                static_shared_bytes, dynamic_shared_bytes, graph_id)
};

struct WindowRow {
  std::int64_t start_ns = 0, end_ns = 0;
  std::int32_t rank = kNone, excerpt = 0;
  RANKSCOPE_ROW("windows", start_ns, end_ns, rank, excerpt)
};

struct SummaryRow {
  std::int32_t rank = kNone, name = kNone;
  std::int64_t calls = 0, total_ns = 0, self_ns = 0, min_ns = 0, max_ns = 0, bytes = kNone;
  RANKSCOPE_ROW("summary", rank, name, calls, total_ns, self_ns, min_ns, max_ns, bytes)
};

struct MetricRow {
  std::int64_t time_ns = 0;
  std::int32_t node = kNone, rank = kNone, name = kNone, cpu = kNone, gpu = kNone;
  double value = 0;
  RANKSCOPE_ROW("metrics", time_ns, node, rank, name, cpu, gpu, value)
};

struct CommRow {
  std::string label;
  std::int32_t member_count = kNone;
  RANKSCOPE_ROW("comms", label, member_count)
};

struct CommMemberRow {
  std::int32_t comm = kNone, comm_rank = kNone, rank = kNone;
  RANKSCOPE_ROW("comm_members", comm, comm_rank, rank)
};

struct MessageRow {
  std::int32_t source = kNone, dest = kNone, tag = kNone, comm = kNone;
  std::int64_t bytes = kNone, send_ns = 0, post_ns = 0, recv_ns = 0;
  std::int32_t send_track = kNone, recv_track = kNone;
  RANKSCOPE_ROW("messages", source, dest, tag, comm, bytes, send_ns, post_ns, recv_ns, send_track,
                recv_track)
};

struct TrafficRow {
  std::int32_t source = kNone, dest = kNone;
  std::int64_t messages = 0, bytes = kNone;
  RANKSCOPE_ROW("traffic", source, dest, messages, bytes)
};

struct PendingRow {
  std::int32_t rank = kNone, name = kNone, peer = kNone, tag = kNone, comm = kNone;
  std::int64_t posted_ns = 0;
  std::int32_t track = kNone, site = kNone;
  RANKSCOPE_ROW("pending", rank, name, peer, tag, comm, posted_ns, track, site)
};

struct NcclCallRow {
  std::int32_t rank = kNone, name = kNone, comm = kNone, sequence = kNone, comm_peer = kNone;
  std::int64_t bytes = kNone, queued_ns = 0;
  std::int32_t finished = kNone;
  RANKSCOPE_ROW("nccl_calls", rank, name, comm, sequence, comm_peer, bytes, queued_ns, finished)
};

struct SampleRow {
  std::int64_t time_ns = 0;
  std::int32_t rank = kNone, track = kNone, phase = kNone, stack = kNone;
  std::int64_t weight_ns = 0, wait_ns = 0;
  std::int32_t state = 0;
  RANKSCOPE_ROW("samples", time_ns, rank, track, phase, stack, weight_ns, wait_ns, state)
};

struct StackRow {
  std::int32_t name = kNone, parent = kNone, file = kNone, line = 0;
  RANKSCOPE_ROW("stacks", name, parent, file, line)
};

struct IoRow {
  std::int32_t rank = kNone, file = kNone, name = kNone;
  std::int64_t calls = 0, total_ns = 0, max_ns = 0, bytes = kNone;
  RANKSCOPE_ROW("io", rank, file, name, calls, total_ns, max_ns, bytes)
};

struct RegionRow {
  std::int32_t rank = kNone, site = kNone, thread = kNone;
  std::int64_t calls = 0, total_ns = 0, work_ns = 0, busiest_ns = 0, mpi_ns = 0;
  RANKSCOPE_ROW("regions", rank, site, thread, calls, total_ns, work_ns, busiest_ns, mpi_ns)
};

struct WaitRow {
  std::int32_t rank = kNone, track = kNone, name = kNone;
  std::string kind;
  std::int32_t cause = kNone;
  std::int64_t calls = 0, total_ns = 0, max_ns = 0, max_start_ns = 0, between_ns = 0;
  RANKSCOPE_ROW("waits", rank, track, name, kind, cause, calls, total_ns, max_ns, max_start_ns,
                between_ns)
};

}  // namespace rankscope
