#include "runtime/step/step_config.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/secrets.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/queries.hpp"
#include "runtime/step/stall.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

// These keep a step configuration within one message, and one variable.
constexpr std::size_t kMaxCommandBytes = 8192;
constexpr std::size_t kMaxVariableBytes = 2048;
constexpr std::size_t kMaxEnvironmentBytes = 48UL << 10;

bool affects_performance(std::string_view name) {
  const auto starts_with_any = [name](std::string_view prefixes) {
    return std::ranges::any_of(os::split(prefixes, ' '),
                               [name](auto prefix) { return name.starts_with(prefix); });
  };
  // What mpirun tells its own processes: addresses, ids and a transport key.
  if (starts_with_any("OMPI_MCA_orte_ OMPI_MCA_ess OMPI_MCA_pmix OMPI_MCA_plm "
                      "OMPI_MCA_initial_wdir CUDA_INJECTION HDF5_PLUGIN TF_VAR_")) {
    return false;
  }
  return starts_with_any(
      "OMP_ GOMP_ KMP_ MKL_ OPENBLAS_ BLIS_ OMPI_MCA_ MPICH_ MPIR_CVAR_ I_MPI_ MV2_ UCX_ UCC_ "
      "FI_ PSM2_ NCCL_ NVSHMEM_ CUDA_ CUBLAS_ CUDNN_ PYTORCH_ TORCH_ XLA_ TF_ KOKKOS_ GMX_ "
      "JULIA_NUM_ JULIA_CPU_ HDF5_ ROMIO_ MALLOC_ GLIBC_TUNABLES LD_PRELOAD LD_LIBRARY_PATH "
      "LOADEDMODULES SLURM_CPUS_PER_TASK SLURM_NTASKS SLURM_HINT SLURM_MEM_ SLURM_GPUS "
      "SLURM_MPI_TYPE SLURM_JOB_PARTITION SLURM_DISTRIBUTION SLURM_CLUSTER_NAME");
}

std::string date_and_pid() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%Y%m%d-%H%M%S", &local);
  return std::string(date.data()) + "-" + std::to_string(getpid());
}

// Behind mpirun, the first word that names a program.
std::string program_name(const std::vector<std::string>& command) {
  std::string first = fs::path(command.at(0)).filename();
  if (!os::is_mpirun(first)) return first;
  const auto launched = std::find_if(command.begin() + 1, command.end(), os::is_program);
  return launched == command.end() ? first : fs::path(*launched).filename().string();
}

std::string cannot_write(const fs::path& output) {
  return "cannot write the profile to " + output.string();
}

// Read, not set and restored: srun has threads.
int own_umask() {
  const std::string status = os::read_file("/proc/self/status").value_or("");
  const std::size_t label = status.find("Umask:");
  return label == std::string::npos ? 077 : std::stoi(status.substr(label + 6, 8), nullptr, 8);
}

}  // namespace

options::Lookup lookup_in(const std::vector<std::string>& environment) {
  return [&environment](const std::string& name) -> std::optional<std::string> {
    for (const std::string& entry : environment) {
      if (entry.starts_with(name + "=")) return entry.substr(name.size() + 1);
    }
    return std::nullopt;
  };
}

std::vector<std::string> performance_variables(const std::vector<std::string>& environment) {
  std::vector<std::string> kept;
  std::size_t bytes = 0;
  for (const std::string& entry : environment) {
    const auto [name, value] = os::split_assignment(entry);
    if (!affects_performance(name) || bytes > kMaxEnvironmentBytes) continue;
    kept.push_back(
        os::valid_utf8((name + "=" + os::masked_value(name, value)).substr(0, kMaxVariableBytes)));
    bytes += kept.back().size();
  }
  std::ranges::sort(kept);
  return kept;
}

ipc::StepConfig make_step_config(const options::Settings& settings, const Submission& submission) {
  const options::Lookup lookup = lookup_in(submission.environment);
  const auto variable = [&](const char* name) { return lookup(name).value_or(""); };
  const bool in_slurm = !submission.job_id.empty();
  const std::string program = program_name(submission.command);
  const std::string job_name = in_slurm ? lookup("SLURM_JOB_NAME").value_or(program) : program;

  ipc::StepConfig step_config;
  step_config.job_id = submission.job_id;
  step_config.step_id = submission.step_id;
  step_config.restart_count = os::to_integer<int>(variable("SLURM_RESTART_COUNT")).value_or(0);
  step_config.key = submission.key_suffix;
  if (in_slurm) {
    step_config.key = os::joined({step_config.job_id, step_config.step_id,
                                  std::to_string(step_config.restart_count), step_config.key},
                                 ".");
  }
  step_config.name = os::valid_utf8(settings.name.empty() ? job_name : settings.name);
  step_config.command =
      os::valid_utf8(os::masked_command(submission.command).substr(0, kMaxCommandBytes));
  step_config.environment = performance_variables(submission.environment);
  step_config.umask = own_umask();
  for (const auto& [name, value] : settings.effective) {
    step_config.options.push_back(os::joined({name, value}, "="));
  }

  options::OutputFields fields{
      .job = in_slurm ? step_config.job_id : date_and_pid(),
      .step = in_slurm ? step_config.step_id : "0",
      .job_name = job_name,
      .user = lookup("SLURM_JOB_USER").value_or(lookup("USER").value_or(std::to_string(getuid()))),
      .array_job = variable("SLURM_ARRAY_JOB_ID"),
      .array_task = variable("SLURM_ARRAY_TASK_ID"),
      .variable = lookup};
  const fs::path& folder = submission.folder;
  const auto is_folder = [&](const fs::path& path) {
    const auto look = [whole = folder / path] {
      std::error_code unreadable;
      return fs::is_directory(whole, unreadable);
    };
    return unless_stalled(look).value_or(!path.has_extension());
  };
  const auto expand = [&] {
    return options::expand_output(settings.output, fields, is_folder,
                                  in_slurm ? "rankscope-%j.%s.h5" : "rankscope-%j.h5");
  };
  fs::path output = expand();
  step_config.output = folder / output;
  step_config.shown_output =
      folder / "" == fs::current_path() / "" ? output.string() : step_config.output;
  // The date and the process id differ from node to node, and the meeting place must not.
  if (!in_slurm) {
    fields.job = step_config.key;
    output = expand();
  }
  step_config.parts = fs::path((folder / output).string() + ".parts") / step_config.key;
  if (const std::string home = variable("HOME"); home.starts_with('/'))
    step_config.listing = running_steps_folder(home) / step_config.key;
  return step_config;
}

void check_writable(const fs::path& output) {
  constexpr std::size_t kLongestName = 200;  // leaves room for the names made from it
  const std::string failure = cannot_write(output);
  errno = ENAMETOOLONG;
  if (output.filename().string().size() > kLongestName) os::throw_errno(failure);
  struct stat found {};
  if (stat(output.c_str(), &found) == 0 && !S_ISREG(found.st_mode)) {
    throw std::runtime_error(failure + ": it exists and is not a plain file");
  }
  check_folder(output.parent_path(), output);
}

void check_writable_unless_stalled(const fs::path& output) {
  unless_stalled([output] {
    check_writable(output);
    return true;
  });
}

void check_folder(fs::path folder, const fs::path& output) {
  const std::string failure = cannot_write(output);
  struct stat found {};
  while (stat(folder.c_str(), &found) != 0) {
    if (errno != ENOENT) os::throw_errno(failure);
    folder = folder.parent_path();
  }
  errno = ENOTDIR;
  if (!S_ISDIR(found.st_mode) || access(folder.c_str(), W_OK | X_OK) != 0) {
    os::throw_errno(failure + ": " + folder.string());
  }
}

options::Settings site_settings(const std::vector<std::string>& site_arguments) {
  options::Settings settings;
  for (const std::string& argument : site_arguments) settings.read_site_argument(argument);
  return settings;
}

}  // namespace rankscope::step
