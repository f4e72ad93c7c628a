// How a run was started, bound and ended.
#pragma once

#include "hdf5io/vocabulary/term.hpp"

namespace rankscope {

struct Word {
  std::string_view key, meaning;
};

inline constexpr Word kModes[] = {
    {"step", "A step of srun, under the plugin"},
    {"batch", "A batch script, under the plugin"},
    {"run", "`rankscope run`"},
};
using Mode = Term<kModes>;

// Who chooses where tasks run. /ranks/bound_by has only the first three.
inline constexpr Word kBinders[] = {
    {"rankscope", "Its planner"},
    {"user", "An option or variable of the launcher"},
    {"launcher", "The launcher's default"},
    {"site", "A `CpuBind` or `TaskPluginParam` of Slurm's; stored as `launcher`"},
    {"unknown", "The launcher does not say whether the user chose"},
    {"inner", "The task is a launcher or a script, and binding is left to what it starts"},
};
using Binder = Term<kBinders>;

inline constexpr Word kStatuses[] = {
    {"complete", "Nothing is missing"},
    {"partial", "Events, a rank or a node are missing"},
};
using Status = Term<kStatuses>;

// A meaning completes the sentence "The run ...".
inline constexpr Word kOutcomes[] = {
    {"ok", "ended well"},           {"failed", "failed"},
    {"cancelled", "was cancelled"}, {"timeout", "reached its time limit"},
    {"node_fail", "lost a node"},   {"running", "was looked at"},
};
using Outcome = Term<kOutcomes>;

}  // namespace rankscope
