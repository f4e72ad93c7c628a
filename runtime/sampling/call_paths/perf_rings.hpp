// The kernel's side of sampling: perf events, and the rings they write to.
//
// An event is inherited by new threads and children only if it is tied to one CPU, so a thread
// needs one for each CPU. All events of a CPU share one ring, so that locked memory grows with the
// CPUs and not with the ranks, as the kernel's allowance does.
#pragma once

#include <linux/perf_event.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "runtime/os/file.hpp"
#include "runtime/sampling/call_paths/modules.hpp"

namespace rankscope::sampling {

// 199 a second: a prime, so as not to keep step with timers.
constexpr std::int64_t kSamplePeriodNs = 1'000'000'000 / 199;

namespace perf {

struct Sample {
  std::uint64_t event_id;
  int cpu;
  std::optional<Registers> registers;  // not those of a 32-bit process
  StackCopy stack;
};
struct Fork {
  int parent_pid;  // the same as the record's for a new thread
};
struct Exit {};
struct Exec {};
struct Lost {
  std::uint64_t records;
};

// Its views last until the next one is taken.
struct Record {
  std::int64_t time_ns = 0;
  int pid = 0, thread_id = 0;
  std::variant<std::monostate, Sample, CodeMapping, Fork, Exit, Exec, Lost> what;
};

class Ring {
 public:
  // These throw std::system_error. The ring may be smaller than was asked.
  Ring(int cpu, std::size_t bytes);
  Ring(os::UniqueFd event, std::size_t bytes, int cpu = kNone);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  [[nodiscard]] int descriptor() const { return owner_.get(); }
  [[nodiscard]] std::size_t free_bytes() const;

  [[nodiscard]] std::optional<std::int64_t> front_time() const;
  Record front(std::vector<std::byte>& scratch) const;
  void pop();

 private:
  [[nodiscard]] perf_event_header front_header() const;
  void copy_out(std::size_t offset, void* to, std::size_t bytes) const;

  int cpu_;
  os::UniqueFd owner_;
  perf_event_mmap_page* control_ = nullptr;
  std::span<const std::byte> data_;
};

class Rings {
 public:
  // Sized so that `cpu_count` of them fit in what an ordinary user may lock.
  explicit Rings(std::size_t cpu_count);

  // Samples a thread, and those it starts from now on, while they run on `cpu`, until the
  // descriptor is closed. Throws std::system_error.
  os::UniqueFd attach(int thread_id, int cpu);

  // How long a busy CPU takes to fill its ring.
  [[nodiscard]] std::int64_t fill_time_ns() const;

  // Takes the records up to `until_ns`, in order of time: a sample means nothing without the
  // mappings before it, which may be in another CPU's ring.
  template <typename Visit>
  void drain(std::int64_t until_ns, Visit visit) {
    for (begin_drain(until_ns); !queue_.empty(); advance(until_ns)) visit(take_earliest());
  }

  // The kernel reports a loss only with the next record that fits, and none may come.
  [[nodiscard]] bool was_ever_full() const { return was_ever_full_; }

 private:
  Ring& ring(int cpu);
  void begin_drain(std::int64_t until_ns);
  Record take_earliest();
  void advance(std::int64_t until_ns);
  void enqueue(Ring& ring, std::int64_t until_ns);

  std::int64_t clock_offset_ns_;
  std::size_t ring_bytes_;
  std::size_t sample_bytes_;
  std::map<int, Ring> rings_;
  std::vector<std::pair<std::int64_t, Ring*>> queue_;  // a heap, by negated time
  std::vector<std::byte> scratch_;
  bool was_ever_full_ = false;
};

// Samples one thread while it runs, on any CPU. Nothing inherits it, so it costs no other thread
// anything.
class ThreadEvent {
 public:
  ThreadEvent(int thread_id, std::int64_t period_ns);  // throws std::system_error

  [[nodiscard]] std::int64_t period_ns() const { return period_ns_; }
  void set_period(std::int64_t period_ns);

  void drain(const std::function<void(std::int64_t time_ns, const Sample&)>& visit);
  // Drops the others. Its stack lasts until the next call, on any event.
  std::optional<Sample> take_latest();

  // Whether the thread has mapped code, or lost samples, since the last call.
  bool take_news_of_code() { return std::exchange(has_mapped_code_, false); }
  bool take_news_of_loss() { return std::exchange(has_lost_, false); }

 private:
  std::int64_t period_ns_;
  Ring ring_;
  bool has_mapped_code_ = false, has_lost_ = false;
};

}  // namespace perf
}  // namespace rankscope::sampling
