#include "runtime/cli/launcher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/os/file.hpp"
#include "runtime/os/process.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/users_placement.hpp"

namespace rankscope::cli {
namespace {

std::string text(const char* name) { return options::own_variable(name).value_or(""); }
bool is_set(const char* name) { return options::own_variable(name).has_value(); }

int number(const char* name) {
  const auto value = os::to_integer<int>(text(name));
  if (!value || *value < 0)
    throw std::runtime_error("the launcher did not set " + std::string(name));
  return *value;
}

std::string digest(const std::string& words) {
  return std::to_string(std::hash<std::string>{}(words) % 1'000'000'000'000);
}

// One node's entry in a list such as "2(x3),1".
int tasks_on_node(const std::string& list, int node) {
  for (const std::string_view entry : os::split(list, ',')) {
    const std::size_t times = entry.find("(x");
    node -=
        times == entry.npos
            ? 1
            : os::to_integer<int>(entry.substr(times + 2, entry.size() - times - 3)).value_or(1);
    if (node < 0) return os::to_integer<int>(entry.substr(0, times)).value_or(1);
  }
  throw std::runtime_error("SLURM_STEP_TASKS_PER_NODE does not list this node");
}

// Typed at the shell of `srun --pty`, where the step's other tasks run nothing. The tasks of an
// srun that was started there inherit the variable, but not the terminal.
bool is_typed_in_a_step() {
  return is_set("SLURM_PTY_PORT") && os::open_file("/dev/tty", O_RDONLY | O_NOCTTY) &&
         os::process_file(getppid(), "comm") != "slurmstepd\n";
}

// Hydra tells only its proxies, on their command lines, what run they belong to.
std::string hydra_run() {
  for (int pid = getppid(); pid > 0; pid = os::parent_of(pid).value_or(0)) {
    const std::string command = os::process_file(pid, "cmdline");
    const auto words = os::split(command, '\0');
    const auto flag = std::ranges::find(words, "--control-port");
    if (words.end() - flag > 1) return std::string(flag[1]);
  }
  throw std::runtime_error("cannot find Hydra's proxy among this process's ancestors");
}

void read_mpirun(Launched& launched, const char* rank, const char* size, const char* local_rank,
                 const char* local_size) {
  launched.task = number(rank);
  launched.local_task = number(local_rank);
  launched.launch.task_count = number(size);
  launched.launch.local_task_count = number(local_size);
  launched.launch.node_index = launched.task;
  launched.launch.node_count = 0;
  launched.step_id = launched.job_id.empty() ? "" : "mpirun";
}

void read_srun(Launched& launched) {
  ipc::Launch& launch = launched.launch;
  launched.task = number("SLURM_PROCID");
  launched.local_task = number("SLURM_LOCALID");
  launch.task_count = number("SLURM_STEP_NUM_TASKS");
  launch.node_index = number("SLURM_NODEID");
  launch.node_count = number("SLURM_STEP_NUM_NODES");
  launch.local_task_count = tasks_on_node(text("SLURM_STEP_TASKS_PER_NODE"), launch.node_index);
  launch.cpus_per_task = os::to_integer<int>(text("SLURM_CPUS_PER_TASK")).value_or(0);
  launched.step_id = text("SLURM_STEP_ID");
  launched.key = digest(text("SLURM_STEP_LAUNCHER_PORT"));
  const bool is_users =
      step::has_placement_variable() || text("SLURM_CPU_BIND_TYPE").starts_with("none");
  launched.binder = is_users ? Binder("user") : Binder("unknown");
}

}  // namespace

Launched read_launcher() {
  Launched launched{.job_id = text("SLURM_JOB_ID")};
  if (is_set("OMPI_COMM_WORLD_RANK")) {
    read_mpirun(launched, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
    launched.key = digest(text("PMIX_NAMESPACE") + text("OMPI_MCA_orte_precondition_transports"));
    const bool is_users = is_set("OMPI_MCA_hwloc_base_binding_policy") ||
                          is_set("OMPI_MCA_rmaps_base_mapping_policy") ||
                          is_set("OMPI_MCA_rmaps_rank_file_path");
    // Only Open MPI 4 passes its options on.
    launched.binder = is_set("OMPI_MCA_ess") ? Binder("launcher") : Binder("unknown");
    if (is_users) launched.binder = "user";
  } else if (is_set("MPI_LOCALRANKID")) {
    read_mpirun(launched, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
    launched.key = digest(hydra_run());
    launched.binder = "unknown";
  } else if (is_set("SLURM_STEP_NUM_TASKS") && is_set("SLURM_PROCID") && !is_typed_in_a_step()) {
    read_srun(launched);
  } else if (!launched.job_id.empty()) {
    launched.step_id = "run" + std::to_string(getpid());
  }
  if (launched.launch.task_count == 1) {
    launched.key = os::random_token(6);
    launched.binder = "inner";
  }
  return launched;
}

}  // namespace rankscope::cli
