// What /proc says of one process.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <ctime>
#include <map>
#include <optional>
#include <vector>

#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {

enum Counter : std::uint8_t {
  kCpuNs,
  kSystemNs,
  kCpuWaitNs,
  kMinorFaults,
  kMajorFaults,
  kContextSwitches,
  kReadBytes,
  kWrittenBytes,
  kStorageReadBytes,
  kStorageWrittenBytes,
  kCounterCount
};

struct Counters {
  std::array<std::int64_t, kCounterCount> values{};
  std::bitset<kCounterCount> known;

  std::int64_t operator[](Counter counter) const { return values[counter]; }
  void set(Counter counter, std::int64_t value) {
    values[counter] = value;
    known.set(counter);
  }
  void add(Counter counter, std::int64_t value) { set(counter, values[counter] + value); }

  Counters& operator+=(const Counters& other);
  void raise_to(const Counters& other);
  [[nodiscard]] Counters beyond(const Counters& other) const;  // the difference, or 0
};

struct Memory {
  std::int64_t resident_bytes = 0, virtual_bytes = 0;
};

class ProcessProbe {
 public:
  ProcessProbe(int pid, int parent_pid);

  // False once the process has been reaped. Appends to `children` those of any thread that has
  // run since the last call: no other can have forked.
  bool update(std::vector<int>& children);

  [[nodiscard]] int pid() const { return pid_; }
  [[nodiscard]] int parent_pid() const { return parent_pid_; }

  // Its own use and that of the children it has waited for; and at least the children's part.
  [[nodiscard]] const Counters& total() const { return total_; }
  [[nodiscard]] const Counters& reaped() const { return reaped_; }

  [[nodiscard]] const std::optional<Memory>& memory() const { return memory_; }  // not a zombie's

 private:
  struct Thread {
    explicit Thread(const std::string& folder);
    KernelFile schedstat, children;
    std::int64_t run_ns = 0, wait_ns = 0, turns = 0;
  };

  Counters read_io();
  bool read_stat(std::optional<std::int64_t> own_cpu_ns);
  void update_threads(std::vector<int>& children);
  bool update_thread(Thread& thread, std::vector<int>& children);

  int pid_;
  int parent_pid_;
  KernelFile stat_, io_;
  std::optional<clockid_t> cpu_clock_;
  std::optional<std::int64_t> own_cpu_ns_, start_ticks_;
  std::size_t thread_count_ = 0;
  std::map<int, Thread> threads_;
  std::int64_t unexplained_ns_ = -1;  // CPU time that is in no thread's run_ns: of those that ended
  bool reaped_lately_ = false;
  Counters total_, reaped_;
  std::optional<Memory> memory_;
};

}  // namespace rankscope::sampling
