// rankscope-job-state JOB: prints "timeout", "node_fail" or "cancelled" if the controller ended the
// job for that reason. With JOB STEP it prints the step's own time limit in minutes, if it has one.
// A program of its own, since libslurm exits on errors and is tied to one Slurm release.
#include <slurm/slurm.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "hdf5io/vocabulary/run.hpp"

namespace {

using rankscope::Outcome;

std::optional<Outcome> outcome_of(std::uint32_t state) {
  switch (state & JOB_STATE_BASE) {
    case JOB_TIMEOUT:
    case JOB_DEADLINE:
      return Outcome("timeout");
    case JOB_NODE_FAIL:
      return Outcome("node_fail");
    case JOB_CANCELLED:
    case JOB_PREEMPTED:
    case JOB_PENDING:  // requeued
      return Outcome("cancelled");
    default:
      return std::nullopt;
  }
}

std::optional<Outcome> job_outcome(std::uint32_t job) {
  job_info_msg_t* answer = nullptr;
  if (slurm_load_job(&answer, job, SHOW_ALL) != SLURM_SUCCESS) return std::nullopt;
  // An array's id also gives its other tasks.
  for (std::uint32_t index = 0; index < answer->record_count; ++index) {
    const job_info_t& record = answer->job_array[index];
    if (record.job_id == job) return outcome_of(record.job_state);
  }
  return std::nullopt;
}

void print_step_limit(std::uint32_t job, std::uint32_t step) {
  job_step_info_response_msg_t* answer = nullptr;
  if (slurm_get_job_steps(0, job, step, &answer, SHOW_ALL) == SLURM_SUCCESS &&
      answer->job_step_count == 1 && answer->job_steps[0].time_limit < NO_VAL) {
    std::printf("%u", answer->job_steps[0].time_limit);
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 2) return 2;
  alarm(3);  // A busy controller must not hold up the profile.
  slurm_init(nullptr);
  const std::uint32_t job = std::strtoul(arguments[1], nullptr, 10);
  if (count > 2) {
    print_step_limit(job, std::strtoul(arguments[2], nullptr, 10));
  } else if (const auto outcome = job_outcome(job)) {
    std::fputs(outcome->text().c_str(), stdout);
  }
  return 0;
}
