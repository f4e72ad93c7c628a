// The quick way through ranges that have nothing but a name, and have been pushed in their phase
// before. It gives the same events as the decoder's own.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/drain/record_run.hpp"
#include "runtime/drain/series_cache.hpp"

namespace rankscope::drain {

constexpr std::size_t kMaxRangeDepth = 4096;

struct NvtxRange {
  spool::Event event;
  std::uint32_t domain = 0;
  std::uint32_t category = 0;
  std::uint16_t level = 0;
  int opened_as = 0;  // its name, which a payload may change as it closes
  int inner_phase = kNone;
  bool borrows_phase = false;  // from the main thread, or from PyTorch
  bool is_captured = false;
  SeriesRef series;
};

// One stack for all domains, so that the phase is the innermost range of any.
using RangeStack = std::vector<NvtxRange>;

class KnownRanges {
 public:
  explicit KnownRanges(Process& process) : process_(process), known_(process) {}

  // Decodes the run's NVTX records, until it has taken one that it leaves to the caller in `other`.
  // False if there is none.
  bool decode(Track& thread, RangeStack& stack, RecordRun& run, RingRecord& other);

  // `range` was made from that push, and the thread is not yet in its phase.
  void remember(const Track& thread, const NvtxRange& range, const RingRecord& push);
  void clear() { known_.clear(); }

 private:
  struct Known {
    std::uint64_t first_word = 0;  // of the record, with its size, domain and level
    int phase = kNone, track = 0;
    std::array<std::uint64_t, 16> text{};  // with its padding
    NvtxRange range;
    Series series;
  };

  static bool could_be_known(const RingRecord& push);
  [[nodiscard]] const Known* find(const Track& thread, const RingRecord& push) const;
  // These two give false, and have done nothing, unless it is the usual case.
  bool push(Track& thread, RangeStack& stack, const RingRecord& record);
  bool pop(Track& thread, RangeStack& stack, const RingRecord& record);

  Process& process_;
  SeriesCache<Known> known_;
};

}  // namespace rankscope::drain
