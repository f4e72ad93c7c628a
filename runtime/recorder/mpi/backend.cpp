// Compiled once for each ABI, with RANKSCOPE_ABI naming it.
#include "runtime/recorder/mpi/lifetimes.hpp"
#include "runtime/recorder/mpi/requests.hpp"

namespace rankscope::recorder::mpi::RANKSCOPE_ABI {
namespace {

#include "mpi_wrappers.inc"

}  // namespace

extern const Backend kBackend = {bind, wrapper_of};

}  // namespace rankscope::recorder::mpi::RANKSCOPE_ABI
