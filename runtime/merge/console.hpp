#pragma once

#include <string>
#include <vector>

#include "runtime/ipc/channel.hpp"
#include "runtime/os/console.hpp"

namespace rankscope::merge {

// What a writer reports: to its agent in messages, or else to a person.
class Console {
 public:
  // Only the leader shows progress. `agent_fd` is -1 in a merge by hand.
  void connect(int agent_fd, bool leads);
  [[nodiscard]] bool has_agent() const { return agent_.is_open(); }

  // The stage now running is this stretch of the whole, in percent.
  void begin_stage(double from, double to);
  void progress(double fraction_of_stage);
  // Call only once the profile is in place: the agent may then delete its spool.
  void report_written(ipc::MergeWritten written);
  void report_failure(const std::string& cause);

 private:
  ipc::Channel agent_;
  os::ProgressLine line_{"merging"};
  bool leads_ = false;
  double from_ = 0, to_ = 0;
  int percent_ = 0;
};

}  // namespace rankscope::merge
