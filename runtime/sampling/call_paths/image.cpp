#include "runtime/sampling/call_paths/image.hpp"

#include <fmt/format.h>

#include "runtime/os/process.hpp"

namespace rankscope::sampling {

Image::Image(int pid, Modules& modules)
    : pid_(pid), modules_(modules), stat_(fmt::format("/proc/{}/stat", pid)) {}

bool Image::update() {
  constexpr int kBeforeThreads = 17, kBeforeCode = 5;
  const auto stat = stat_.read();
  if (!stat) return false;
  std::string_view text = os::stat_fields(*stat);
  skip_words(text, kBeforeThreads);
  thread_count_ = take_number(text).value_or(0);
  skip_words(text, kBeforeCode);
  decltype(layout_) layout{};
  for (std::int64_t& address : layout) address = take_number(text).value_or(0);
  if (layout[0] != 0 && layout != std::exchange(layout_, layout)) {
    space_.clear();
    ++programs_;
    remap(0);
  } else if (is_stale_) {
    remap();
  }
  return true;
}

bool Image::remap(int one_in) {
  if (wire::clock_ns() - mapped_ns_ < one_in * mapping_cost_ns_) return false;
  const std::int64_t cpu_ns = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID);
  const bool is_read = modules_.map_from_proc(space_, pid_);
  mapping_cost_ns_ = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
  mapped_ns_ = wire::clock_ns();
  is_stale_ = false;
  ++mappings_;
  return is_read;
}

}  // namespace rankscope::sampling
