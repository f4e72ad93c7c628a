#pragma once

#include <memory>

#include "runtime/drain/decoder.hpp"

namespace rankscope::drain {

std::unique_ptr<Decoder> make_mpi_decoder(Process& process);

}  // namespace rankscope::drain
