#include "runtime/sampling/idle_cpus.hpp"

#include <unistd.h>

#include <algorithm>

namespace rankscope::sampling {

double IdleCpus::measure(std::int64_t now_ns) {
  constexpr std::string_view kLabel = "cpu";
  constexpr int kColumnsBeforeIdle = 3;
  std::int64_t ticks = 0;
  for (std::string_view text = times_.read().value_or(""); text.starts_with(kLabel);) {
    std::string_view line = take_line(text);
    std::string_view number = take_word(line).substr(kLabel.size());
    if (!std::ranges::binary_search(cpus_, take_number(number).value_or(-1))) continue;
    skip_words(line, kColumnsBeforeIdle);
    ticks += take_number(line).value_or(0);
  }
  const double idle_ns = 1e9 * static_cast<double>(ticks - std::exchange(idle_ticks_, ticks)) /
                         static_cast<double>(sysconf(_SC_CLK_TCK));
  const std::int64_t since_ns = std::exchange(measured_ns_, now_ns);
  return since_ns == 0 ? 0 : idle_ns / static_cast<double>(now_ns - since_ns);
}

}  // namespace rankscope::sampling
