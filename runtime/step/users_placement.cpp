#include "runtime/step/users_placement.hpp"

#include <algorithm>

#include "runtime/options/settings.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::step {

bool has_placement_flag(const std::vector<std::string>& srun_arguments) {
  // The shortest spellings that srun accepts.
  const auto flags = os::split(
      "--cpu-b --cpu_b --mem-b --mem_b --hi --gpu-b --tres-b --accel-b --dist -m --ntasks-per-s "
      "--ntasks-per-c --threads-per --sockets-per --cores-per --extra-n -B",
      ' ');
  return std::ranges::any_of(srun_arguments, [&](const std::string& word) {
    return std::ranges::any_of(flags,
                               [&](std::string_view flag) { return word.starts_with(flag); });
  });
}

bool has_placement_variable() {
  const auto value = [](std::string_view name) {
    return options::own_variable(std::string(name)).value_or("");
  };
  const auto names = os::split(
      "SLURM_MEM_BIND SLURM_HINT SLURM_GPU_BIND SLURM_ACCEL_BIND SLURM_NTASKS_PER_SOCKET "
      "SLURM_NTASKS_PER_CORE SLURM_THREADS_PER_CORE GOMP_CPU_AFFINITY",
      ' ');
  const auto holds = [&](const char* name, const char* text) {
    return value(name).find(text) != std::string::npos;
  };
  // OpenMP drops the CPUs of a list that are outside the task's. --gpus-per-task implies a binding
  // of GPUs to tasks, but of no task to CPUs.
  return std::ranges::any_of(names, [&](std::string_view name) { return !value(name).empty(); }) ||
         (!value("SLURM_TRES_BIND").empty() && !holds("SLURM_TRES_BIND", "per_task")) ||
         holds("SLURM_DISTRIBUTION", ":") || holds("OMP_PLACES", "{") ||
         holds("KMP_AFFINITY", "proclist");
}

}  // namespace rankscope::step
