#include "runtime/drain/decoder.hpp"

#include "runtime/drain/record_run.hpp"

namespace rankscope::drain {

void Decoder::decode_run(Track& thread, RecordRun& run, std::uint8_t first_kind) {
  for (RingRecord record{}; run.take(record, first_kind);)
    run.refused += decode(thread, record) ? 0 : 1;
}

}  // namespace rankscope::drain
