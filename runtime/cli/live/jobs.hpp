// From what the user typed to a running step.
#pragma once

#include <string>
#include <vector>

#include "runtime/ipc/messages.hpp"

namespace rankscope::cli {

struct Job : ipc::RunningStep {
  std::string id;  // JOB.STEP, or outside Slurm the run's key
};

// The user's, oldest first.
std::vector<Job> running_jobs();

// `given` is JOB[.STEP], a key, an output or a rendezvous. Root becomes the job's owner. Throws a
// line that says why there is none.
Job find_job(const std::string& given);

// For a step of which no node has answered.
[[noreturn]] void explain_silence(const Job& job);

}  // namespace rankscope::cli
