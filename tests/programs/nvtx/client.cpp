// NVTX's C++ interface.
#include <cstdint>
#include <nvtx3/nvtx3.hpp>

namespace {

struct Solver {
  static constexpr const char* name = "solver";
};

struct Io {
  static constexpr const char* name = "io";
  static constexpr std::uint32_t id = 4;
};

void iterate(std::int32_t step) {
  NVTX3_FUNC_RANGE_IN(Solver);
  const nvtx3::scoped_range_in<Solver> range("checkpoint", nvtx3::payload(step),
                                             nvtx3::named_category_in<Solver>::get<Io>());
}

}  // namespace

int main() {
  const nvtx3::unique_range whole("whole run");
  for (std::int32_t step = 0; step < 3; ++step) iterate(step);
}
