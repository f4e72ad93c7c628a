// rankscope-job-state prints what Slurm knows, or nothing. It is a program of its own, since
// libslurm exits on errors and is tied to one Slurm release.
//
//   outcome JOB       "timeout", "node_fail" or "cancelled", if the controller ended the job so
//   limit JOB STEP    the step's own time limit, in minutes
//   address NODE      its NodeAddr
//   epilog-timeout    in seconds
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "hdf5io/vocabulary/run.hpp"
#include "spank/slurm_api.hpp"

// libslurm's reading of slurm.conf, which needs no controller.
extern "C" slurm_conf_t slurm_conf;

namespace {

using rankscope::Outcome;
using namespace rankscope::spank;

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
  const job_info_msg_t* answer = load_job(job);
  if (answer == nullptr) return std::nullopt;
  // An array's id also gives its other tasks.
  for (std::uint32_t index = 0; index < answer->record_count; ++index) {
    const job_info_t& record = answer->job_array[index];
    if (job_id_of(record) == job) return outcome_of(record.job_state);
  }
  return std::nullopt;
}

void print_step_limit(std::uint32_t job, std::uint32_t step) {
  const job_step_info_response_msg_t* answer = load_step(job, step);
  if (answer != nullptr && answer->job_step_count == 1 &&
      answer->job_steps[0].time_limit < NO_VAL) {
    std::printf("%u", answer->job_steps[0].time_limit);
  }
}

void print_address(char* node) {
  node_info_msg_t* answer = nullptr;
  if (slurm_load_node_single(&answer, node, SHOW_ALL) == SLURM_SUCCESS &&
      answer->record_count == 1 && answer->node_array[0].node_addr != nullptr) {
    std::fputs(answer->node_array[0].node_addr, stdout);
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 2) return 2;
  alarm(3);  // A busy controller must not hold up the profile.
  slurm_init(nullptr);
  const std::string_view question = arguments[1];
  const auto id = [&](int index) { return std::strtoul(arguments[index], nullptr, 10); };
  if (question == "outcome" && count == 3) {
    if (const auto outcome = job_outcome(id(2))) std::fputs(outcome->text().c_str(), stdout);
  } else if (question == "limit" && count == 4) {
    print_step_limit(id(2), id(3));
  } else if (question == "address" && count == 3) {
    print_address(arguments[2]);
  } else if (question == "epilog-timeout") {
    if (const int seconds = epilog_timeout_s(slurm_conf); seconds < NO_VAL16)
      std::printf("%d", seconds);
  } else {
    return 2;
  }
  return 0;
}
