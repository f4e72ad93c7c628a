// What differs between Slurm's releases.
#pragma once

#include <slurm/slurm.h>

#include <cstdint>

namespace rankscope::spank {

inline slurm_step_id_t id_of(std::uint32_t job, std::uint32_t step = NO_VAL) {
  return {.job_id = job, .step_het_comp = NO_VAL, .step_id = step};
}

// Each gives null on failure.
inline job_info_msg_t* load_job(std::uint32_t job) {
  job_info_msg_t* answer = nullptr;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
  // The brackets keep out a macro of that name, which only C can use.
  const int status = (slurm_load_job)(&answer, id_of(job), SHOW_ALL);
#else
  const int status = slurm_load_job(&answer, job, SHOW_ALL);
#endif
  return status == SLURM_SUCCESS ? answer : nullptr;
}

inline job_step_info_response_msg_t* load_step(std::uint32_t job, std::uint32_t step) {
  job_step_info_response_msg_t* answer = nullptr;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
  slurm_step_id_t id = id_of(job, step);
  const int status = slurm_get_job_steps(&id, &answer, SHOW_ALL);
#else
  const int status = slurm_get_job_steps(0, job, step, &answer, SHOW_ALL);
#endif
  return status == SLURM_SUCCESS ? answer : nullptr;
}

inline void free_configuration(slurm_conf_t* configuration) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
  slurm_free_conf(configuration);
#else
  slurm_free_ctl_conf(configuration);
#endif
}

// NO_VAL16 for none.
inline std::uint16_t epilog_timeout_s(const slurm_conf_t& configuration) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 5, 0)
  return configuration.epilog_timeout;
#else
  return configuration.prolog_epilog_timeout;
#endif
}

inline std::uint32_t job_id_of(const job_info_t& job) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
  return job.step_id.job_id;
#else
  return job.job_id;
#endif
}

}  // namespace rankscope::spank
