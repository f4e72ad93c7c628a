// Everything that one node knows of a run, other than the rows in event.hpp. Times are the node's
// CLOCK_MONOTONIC. Rows refer to processes, not ranks, since a rank is known only after MPI_Init.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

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
  std::int64_t delay_ns = 0;
  std::int64_t last_ns = kNone;  // only the merge knows the step's end, so it makes this cut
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

struct Cpu {
  std::int32_t os_index = 0, core = 0, socket = 0, numa = 0;
};

struct Gpu {
  std::string uuid, pci, model;
  std::int32_t numa = kNone;
};

struct Nic {
  std::string device, pci;
  std::int32_t numa = kNone;
};

struct Node {
  std::int32_t index = 0;  // orders the nodes; may have gaps
  std::string hostname, hwloc_xml, step_cpuset, shared_pool, cpu_model;
  std::int64_t memory_bytes = 0;
  std::vector<Cpu> cpus;
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;
  TextPairs versions;  // such as "slurm", "kernel", "application_mpi", "cupti"
  std::int64_t start_ns = 0, start_unix_ns = 0;
  std::int64_t end_ns = 0;         // until `finished`, the time of this checkpoint
  bool finished = false;           // false if the agent died before its tasks ended
  std::vector<ClockBurst> bursts;  // the first node has one of zeros; one that met no peer, none
  Ending ending;
  std::int64_t lost_events = 0;  // those that belong to no rank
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

struct Process {
  std::int32_t rank = kNone, pid = 0, parent_pid = 0;
  std::string command;
  std::int64_t start_ns = 0, end_ns = 0;
  std::int32_t exit_code = kNone, signal = kNone;
};

struct Track {
  std::int32_t process = 0;
  bool is_stream = false;
  std::int64_t id = 0;
  std::int32_t gpu = kNone;
  std::string label, cpuset;
};

struct Name {
  std::string text, category, domain, unit, nvtx_category, metric_kind;
  bool operator==(const Name&) const = default;
};

// A node of the tree of phases, or of call stacks. A parent comes before its children.
struct TreeNode {
  std::int32_t name = 0, parent = kNone;
};

struct KernelConfig {
  std::array<std::int32_t, 3> grid{}, block{};
  std::int32_t registers = 0;
  std::int64_t static_shared_bytes = 0, dynamic_shared_bytes = 0, graph_id = kNone;
  auto operator<=>(const KernelConfig&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct CommMember {
  std::int32_t comm_rank = 0, process = 0;
};

struct Comm {
  std::uint64_t id = 0;  // the same on every node
  std::string label;
  std::int32_t member_count = 0;
  std::vector<CommMember> members;  // those on this node
};

struct Total {
  std::int32_t process = 0, name = 0;
  std::int64_t calls = 0, total_ns = 0, self_ns = 0, min_ns = 0, max_ns = 0, bytes = 0;
};

struct Traffic {
  std::int32_t process = 0, dest = 0;
  std::int64_t messages = 0, bytes = 0;
};

struct Pending {
  std::int32_t process = 0, name = 0, peer = kNone, tag = kNone, comm = kNone;
  std::int64_t posted_ns = 0;
};

// When a rank's events were kept, before the cut that `last` makes.
struct Window {
  std::int32_t rank = 0;
  std::int64_t start_ns = 0, end_ns = 0;
};

struct Note {
  std::string severity, code, text;
  std::int32_t rank = kNone;
};

struct Catalog {
  Run run;
  Node node;
  std::vector<Rank> ranks;
  std::vector<Process> processes;
  std::vector<Track> tracks;
  std::vector<Name> names;
  std::vector<TreeNode> phases, stacks;
  std::vector<KernelConfig> kernel_configs;
  std::vector<Comm> comms;
  std::vector<Total> totals;
  std::vector<Traffic> traffic;
  std::vector<Pending> pending;
  std::vector<Window> windows;
  std::vector<Note> notes;
};

}  // namespace rankscope::spool
