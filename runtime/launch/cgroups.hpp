// Slurm kills all that is in a step's cgroup before a file can be written. So an agent lives in a
// cgroup beside its job's, which has the job's CPUs and devices, and limits of its own.
#pragma once

#include <string>

#include "runtime/options/settings.hpp"

namespace rankscope::launch {

// Moves this process there, or throws. `membership` is slurmstepd's /proc/self/cgroup. It does
// nothing where Slurm itself uses no cgroups.
void confine_self(const std::string& job_id, const std::string& membership,
                  const options::Settings& settings);

}  // namespace rankscope::launch
