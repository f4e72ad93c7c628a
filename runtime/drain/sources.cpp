#include "runtime/drain/decoder.hpp"

namespace rankscope::drain {

std::unique_ptr<Decoder> make_decoder(std::uint8_t first_kind, [[maybe_unused]] Process& process) {
  switch (first_kind) {
    default:
      return nullptr;
  }
}

}  // namespace rankscope::drain
