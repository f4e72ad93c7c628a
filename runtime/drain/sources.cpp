#include "runtime/drain/decoder.hpp"
#include "runtime/drain/gpu/gpu_decoder.hpp"
#include "runtime/drain/mpi/mpi_decoder.hpp"
#include "runtime/drain/nvtx/nvtx_decoder.hpp"

namespace rankscope::drain {

std::unique_ptr<Decoder> make_decoder(std::uint8_t first_kind, Process& process) {
  switch (first_kind) {
    case wire::kFirstMpiKind:
      return make_mpi_decoder(process);
    case wire::kFirstNvtxKind:
      return make_nvtx_decoder(process);
    case wire::kFirstGpuKind:
      return make_gpu_decoder(process);
    default:
      return nullptr;
  }
}

}  // namespace rankscope::drain
