// What the launcher around `rankscope run`, if any, says through the environment.
#pragma once

#include <string>

#include "runtime/step/step_config.hpp"

namespace rankscope::cli {

struct Launched {
  int task = 0;
  int local_task = 0;  // the one with 0 starts the node's agent
  ipc::Launch launch;
  std::string job_id, step_id;
  std::string key;  // the same for every task of the run
  Binder binder = "inner";
};

// Knows srun, Open MPI's mpirun and MPICH's Hydra. Throws if a launcher says too little.
Launched read_launcher();

}  // namespace rankscope::cli
