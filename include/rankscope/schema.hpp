// The profile's layout, declared once: the writer creates datasets from it, the reader checks files
// against it, and a test holds the manual to both. Add to it; never rename, retype or remove.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rankscope::schema {

inline constexpr std::string_view kFormat = "rankscope";
inline constexpr std::int32_t kFormatVersion = 1;

inline constexpr std::int32_t kNone = -1;      // does not apply
inline constexpr std::int32_t kAny = -2;       // MPI_ANY_SOURCE or MPI_ANY_TAG
inline constexpr std::int32_t kProcNull = -3;  // MPI_PROC_NULL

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
inline constexpr Column kPeer = int32("peer", "The other rank; -2 is any, -3 MPI_PROC_NULL");
inline constexpr Column kTag = int32("tag", "Message tag; -2 is any");
inline constexpr Column kSource = int32("source", "Sending rank");
inline constexpr Column kDest = int32("dest", "Receiving rank");
inline constexpr Column kNuma = int32("numa", "OS index of its NUMA node");
inline constexpr Column kPci = text("pci", "PCI address");
inline constexpr Column kStart = ns("start_ns", "Start, from the step's start");
inline constexpr Column kEnd = ns("end_ns", "End, from the step's start");
inline constexpr Column kTime = ns("time_ns", "When it was sampled, from the step's start");
inline constexpr Column kExitCode = int32("exit_code", "Exit status; -1 if unknown or killed");
inline constexpr Column kSignal = int32("signal", "The signal that ended it, if above 0");

inline constexpr Column kRootAttributes[] = {
    text("format", "Always \"rankscope\""),
    int32("format_version", "Version of this layout"),
    text("status", "complete, or partial when events, a rank or a node are missing"),
    ns("epoch_unix_ns", "The step's start, as Unix time"),
    int32("writers", "How many MPI processes wrote the file"),
    text("transport", "What the writers communicated over, such as ucx"),
};
inline constexpr Column kRunAttributes[] = {
    ns("wall_ns", "From the step's start to its end"),
    int32("restart_count", "How often the job was requeued", 0),
    text("name", "The run's name"),
    text("command", "The command line, secrets masked"),
    text("job_id", "Slurm job, or empty"),
    text("step_id", "Slurm step, or empty"),
    text("outcome", "ok, failed, cancelled, timeout or node_fail"),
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
    text("category", "mpi, nvtx, nccl, cuda_api, kernel, memcpy, memset, sync, metric, ..."),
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
};
inline constexpr Column kTimelineIndex[] = {
    int64("row", "First row of the block in /timeline"),
    ns("start_ns", "start_ns of that row"),
    ns("max_end_ns", "Latest end of any event in this block or an earlier one"),
    ns("block_end_ns", "Latest end of any event in this block alone"),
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
inline constexpr Column kWindows[] = {kStart, kEnd, kRank};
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
    ns("send_ns", "When the send began"),
    ns("post_ns", "When the receive was posted"),
    ns("recv_ns", "When the receive completed"),
    row("send_track", "tracks", "Thread that sent it: row in /tracks"),
    row("recv_track", "tracks", "Thread that completed the receive: row in /tracks"),
};
inline constexpr Column kTraffic[] = {kSource, kDest, int64("messages", "Number of messages", 0),
                                      bytes("bytes", "Their total size")};
inline constexpr Column kPending[] = {
    kRank, kName, kPeer, kTag, kComm, ns("posted_ns", "When the call or request began")};
inline constexpr Column kSamples[] = {
    kTime,
    kRank,
    kTrack,
    kPhase,
    row("stack", "stacks", "Innermost frame: row in /stacks"),
    ns("weight_ns", "CPU time the sample stands for"),
};
inline constexpr Column kStacks[] = {kName, row("parent", "stacks", "Calling frame: row here")};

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
    {"pending", "Calls and requests still open when a rank ended", detail::kPending},
    {"samples", "Call-path samples", detail::kSamples, "time_ns", true},
    {"stacks", "The tree of sampled call paths", detail::kStacks},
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

}  // namespace rankscope::schema
