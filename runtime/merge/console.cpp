#include "runtime/merge/console.hpp"

#include <algorithm>

#include "runtime/ipc/messages.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::merge {

void Console::connect(int agent_fd, bool leads) {
  agent_ = ipc::Channel(os::UniqueFd(agent_fd));
  leads_ = leads;
}

void Console::begin_stage(double from, double to) {
  from_ = from;
  to_ = to;
}

void Console::progress(double fraction_of_stage) {
  if (!leads_) return;
  const int percent = static_cast<int>(from_ + (to_ - from_) * std::min(fraction_of_stage, 1.0));
  if (!has_agent()) return line_.show(percent);
  if (std::exchange(percent_, percent) != percent) agent_.send(ipc::MergeProgress{percent});
}

void Console::report_written(ipc::MergeWritten written) {
  // Text from a part must neither reach the terminal as an escape nor overflow a message.
  constexpr std::size_t kMaxLineWidth = 4000;
  for (std::string& line : written.lines) line = os::shortened(os::printable(line), kMaxLineWidth);
  if (agent_.send(written, -1, -1)) return;
  line_.clear();
  for (const std::string& line : written.lines) os::print_message(line);
}

void Console::report_failure(const std::string& cause) {
  if (agent_.send(ipc::MergeFailed{os::printable(cause)}, -1, -1)) return;
  line_.clear();
  os::print_message(os::printable(cause));
}

}  // namespace rankscope::merge
