// Every way in which a user asks for a placement, which `bind=auto` then leaves alone.
#pragma once

#include <string>
#include <vector>

namespace rankscope::step {

bool has_placement_flag(const std::vector<std::string>& srun_arguments);
// But for SLURM_CPU_BIND, which Slurm also sets unasked.
bool has_placement_variable();

}  // namespace rankscope::step
