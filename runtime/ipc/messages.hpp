// Every message that one of rankscope's processes sends to another.
#pragma once

#include "hdf5io/vocabulary/run.hpp"
#include "runtime/ipc/fields.hpp"

namespace rankscope::ipc {

// ---- To a new agent: one message about the node, and one about the run.

// From whoever starts the agent. Under the plugin, the user has no say in any of it.
struct Launch {
  Mode mode = "run";
  std::vector<std::string> site_arguments;  // KEY=VALUE
  int node_index = 0;
  int node_count = 1;  // 0 if the launcher does not say; the index is then the node's first task
  int local_task_count = 1, task_count = 1;
  int cpus_per_task = 0;
  std::string allocated_cores, slurm_version;
  std::int64_t start_ns = 0, start_unix_ns = 0;
  RANKSCOPE_MESSAGE("launch", mode, site_arguments, node_index, node_count, local_task_count,
                    task_count, cpus_per_task, allocated_cores, slurm_version, start_ns,
                    start_unix_ns)
};

// From slurmstepd to root's launcher, once Slurm has set the job's limits.
struct JobIsConfined {
  std::string cgroups;  // slurmstepd's /proc/self/cgroup
  RANKSCOPE_MESSAGE("confined", cgroups)
};

// Made as the user, and read only as the user.
struct StepConfig {
  std::string key;  // tells this run from every other
  std::string output, shown_output;
  std::string parts;  // OUTPUT.parts/KEY: where agents meet, and spools are saved
  std::string job_id, step_id, name, command;
  std::vector<std::string> options, environment;  // NAME=VALUE
  int restart_count = 0;
  int umask = 022;
  Binder binder = "launcher";
  bool is_rendezvous_late = false;  // Its file system stalled, so srun may not have made it yet.
  std::string listing;              // the file that tells `rankscope status` of this step

  // srun may be of another release than the agent, so these names are fixed.
  static constexpr const char* kKind = "ticket";
  void each_field(auto visit) {
    visit_named(visit,
                "key, output, shown_output, parts, job, step, name, command, option, variable, "
                "restarts, umask, binder, late, listing",
                key, output, shown_output, parts, job_id, step_id, name, command, options,
                environment, restart_count, umask, binder, is_rendezvous_late, listing);
  }
};

// ---- Between a task and its agent.

// A task's first message. It comes with chunk-dir as the task sees it, which Slurm may have made
// private to the job.
struct TaskChunkDir {
  RANKSCOPE_MESSAGE("chunks")
};

// It comes with a socket for the reply.
struct TaskRequest {
  int task = 0, pid = 0;
  std::string cpu_mask;
  bool has_visible_gpus = false;
  std::string visible_gpus, step_gpus, job_gpus;  // the last only outside a step
  std::vector<std::string> taken_injections;      // variables that another tool has set
  std::string node_name;                          // Slurm's
  RANKSCOPE_MESSAGE("task", task, pid, cpu_mask, has_visible_gpus, visible_gpus, step_gpus,
                    job_gpus, taken_injections, node_name)
};

// It comes with the session folder.
struct TaskReply {
  std::string cpu_mask;  // empty to stay put
  int preferred_numa = -1;
  std::uint32_t sources = 0;
  std::string session_folder;
  std::vector<std::string> variables;  // NAME=VALUE
  std::vector<std::string> notices;    // for the task's standard error
  RANKSCOPE_MESSAGE("reply", cpu_mask, preferred_numa, sources, session_folder, variables, notices)
};

// What the kernel made of the binding.
struct TaskBound {
  std::string cpu_mask;
  int cpu_error = 0, memory_error = 0;
  RANKSCOPE_MESSAGE("bound", cpu_mask, cpu_error, memory_error)
};

struct TaskExit {
  int task = 0, wait_status = 0;
  std::int64_t end_ns = 0;
  bool was_told_to_stop =
      false;  // It may have turned the signal into an exit code, as mpirun does.
  RANKSCOPE_MESSAGE("exit", task, wait_status, end_ns, was_told_to_stop)
};

// Lets a failed task's `rankscope run` exit before the merge, so that the launcher stops the rest.
struct ReleaseTask {
  RANKSCOPE_MESSAGE("release")
};

// ---- From a writer to its agent. The first also goes on to `rankscope run`.

struct MergeProgress {
  int percent = 0;
  RANKSCOPE_MESSAGE("progress", percent)
};

// The profile is in place. Nothing else lets an agent delete a spool that has events.
struct MergeWritten {
  std::vector<std::string> lines;
  bool is_partial = false;
  RANKSCOPE_MESSAGE("written", lines, is_partial)
};

struct MergeFailed {
  std::string cause;
  RANKSCOPE_MESSAGE("failed", cause)
};

// ---- From an agent to its supervisor.

struct AgentAlive {
  bool tasks_have_ended = false;
  int percent = -1;
  std::vector<int> writer_pids;
  RANKSCOPE_MESSAGE("alive", tasks_have_ended, percent, writer_pids)
};

// It comes with the socket of another `rankscope run` that waits for the result.
struct AddListener {
  RANKSCOPE_MESSAGE("listener")
};

// The agent cannot see the others' folder, so it writes a file of its own.
struct AgentAlone {
  RANKSCOPE_MESSAGE("alone")
};

// It also goes on to `rankscope run`.
struct AgentResult {
  std::vector<std::string> lines;
  bool keep_part = false;
  bool is_written = false;
  bool says_what_to_do = false;  // for every node, so no other advice is to be added
  RANKSCOPE_MESSAGE("result", lines, keep_part, is_written, says_what_to_do)
};

// ---- Files in the rendezvous folder.

// For srun: the first node's progress, and each node's result.
struct NodeStatus {
  std::int64_t beat = 0;  // 0 until the first node's agent has started
  int percent = -1;
  bool is_final = false;
  bool parts_are_kept = false;
  std::vector<std::string> lines;
  bool spool_stays = false;  // It could not be saved, and a line says where it is.
  bool says_what_to_do = false;

  // srun may be of another release than the agent, so these names are fixed.
  static constexpr const char* kKind = "status";
  void each_field(auto visit) {
    visit_named(visit, "beat, percent, final, kept, line, stays, advised", beat, percent, is_final,
                parts_are_kept, lines, spool_stays, says_what_to_do);
  }
};

// One way to reach an agent.
struct Contact {
  std::string ip;       // empty where the site chose UCX's devices
  std::string address;  // UCX's, for that interface alone
  RANKSCOPE_MESSAGE("contact", ip, address)
};

struct PeerAddress {
  std::vector<Contact> contacts;  // the best first
  std::string token;
  RANKSCOPE_MESSAGE("address", contacts, token)
};

// ---- Between an agent and its parent or children, over UCX.

// Wraps each of those below. The token is the parent's.
struct Envelope {
  std::string token, host;
  int from = 0;
  int route = 0;  // The child numbers its tries, and keeps to the first that is answered.
  Fields body;
  RANKSCOPE_MESSAGE("envelope", token, host, from, route, body)
};

struct Hello {
  std::string address;
  int task_count = 0;
  RANKSCOPE_MESSAGE("hello", address, task_count)
};

struct Heartbeat {
  RANKSCOPE_MESSAGE("beat")
};

// Tells a child to measure its clock, with pings.
struct MeasureClock {
  RANKSCOPE_MESSAGE("measure")
};

struct Ping {
  RANKSCOPE_MESSAGE("ping")
};

// Times here and below are on the first node's clock.
struct Pong {
  std::int64_t received_ns = 0, replied_ns = 0, error_ns = 0;
  RANKSCOPE_MESSAGE("pong", received_ns, replied_ns, error_ns)
};

// Going up, the earliest start in a subtree. Coming down, the step's start.
struct EarliestStart {
  std::int64_t start_ns = 0;
  RANKSCOPE_MESSAGE("start", start_ns)
};

struct Member {
  int node = 0;
  std::string host;
  int task_count = 0, writer_count = 0;
  RANKSCOPE_MESSAGE("member", node, host, task_count, writer_count)
};

// Going up, the nodes of a subtree whose tasks have ended. Coming down, all that take part in the
// merge.
struct Roster {
  std::vector<Member> members;
  std::vector<std::string> absences;  // why each other node, with those below it, does not
  RANKSCOPE_MESSAGE("roster", members, absences)
};

// Going up: some rank of the subtree has made progress since the last of these.
struct Progressed {
  RANKSCOPE_MESSAGE("progressed")
};

// Either way: a tally::Parcel. Even an empty one says that the tally of waits has begun.
struct TallyParcel {
  std::string packed;
  RANKSCOPE_MESSAGE("tally", packed)
};

struct CancelTasks {
  RANKSCOPE_MESSAGE("cancel")
};

// The writers' PMIx fence. Going up, a subtree's data. Coming down, everyone's.
struct Fence {
  std::string data;
  RANKSCOPE_MESSAGE("fence", data)
};

struct Abort {
  std::string cause;
  RANKSCOPE_MESSAGE("abort", cause)
};

struct Bye {
  RANKSCOPE_MESSAGE("bye")
};

// ---- Files through which a client asks a running step: see step/queries.hpp.

struct RunningStep {
  std::string job_id, step_id, name, output, parts, host;
  int pid = 0;  // the first agent's
  std::int64_t start_unix_ns = 0;
  RANKSCOPE_MESSAGE("running", job_id, step_id, name, output, parts, host, pid, start_unix_ns)
};

// It also goes down the tree.
struct Query {
  std::string name;                     // of its folder
  std::int64_t last_ns = 0, bytes = 0;  // of the timeline, on all nodes together; 0 is no limit
  RANKSCOPE_MESSAGE("query", name, last_ns, bytes)
};

struct Answer {
  int node = 0, node_count = 0;
  std::vector<Member> members;  // itself and its neighbours, so that a silent one can be named
  std::string failure;
  RANKSCOPE_MESSAGE("answer", node, node_count, members, failure)
};

}  // namespace rankscope::ipc
