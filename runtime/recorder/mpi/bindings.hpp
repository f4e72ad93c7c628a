// Fortran's calls come through a library of bindings, whose frames are no call site.
#pragma once

#include <atomic>
#include <cstdint>

namespace rankscope::recorder::mpi {

// Open MPI's bindings call the profiling entries, but some of MPICH's call the plain ones.
extern constinit std::atomic<bool> has_met_binding;

// The first return address above a wrapper's frame that is outside those libraries and the
// recorder.
std::uint64_t site_beyond_binding(std::uint64_t frame);

}  // namespace rankscope::recorder::mpi
