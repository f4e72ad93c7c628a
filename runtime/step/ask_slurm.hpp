#pragma once

#include <string>
#include <vector>

namespace rankscope::step {

// What rankscope-job-state prints for the question. It takes 3 s at most, and gives "" where there
// is no answer or no Slurm.
std::string ask_slurm(std::vector<std::string> question);

}  // namespace rankscope::step
