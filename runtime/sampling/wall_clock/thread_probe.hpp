// What /proc says of one thread. Reading it neither stops the thread nor wakes it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hdf5io/vocabulary/frames.hpp"
#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {

struct SchedulerTimes {
  std::int64_t run_ns = 0, queued_ns = 0, turns = 0;
  bool operator==(const SchedulerTimes&) const = default;
};

struct Posture {
  ThreadState state = "running";  // That covers a thread that is ready, too.
  // Of a blocked thread; 0 where the kernel will not tell them.
  std::uint64_t stack_pointer = 0, program_counter = 0;
  std::uint64_t lock = 0;
  int descriptor = -1;
  bool is_hidden = false;  // The agent may not trace it.

  bool operator==(const Posture&) const = default;
};

class ThreadProbe {
 public:
  ThreadProbe(int pid, int thread_id);

  // Each gives nothing once the thread has ended.
  std::optional<SchedulerTimes> times();
  std::optional<Posture> posture();
  std::vector<int> children();

 private:
  char state_letter();

  KernelFile schedstat_, syscall_, stat_, children_;
};

}  // namespace rankscope::sampling
