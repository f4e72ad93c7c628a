#include <fmt/format.h>
#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <deque>
#include <set>
#include <system_error>
#include <unordered_map>

#include "runtime/drain/process.hpp"
#include "runtime/os/format.hpp"
#include "runtime/sampling/call_paths/perf_rings.hpp"
#include "runtime/sampling/call_paths/samplers.hpp"
#include "runtime/sampling/kernel_file.hpp"

namespace rankscope::sampling {
namespace {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kSurveyIntervalNs = 2'000'000'000;
constexpr std::int64_t kAttachingNs = 10'000'000;

std::vector<int> cpus_allowed(int thread_id) {
  std::array<cpu_set_t, 8> mask{};
  std::vector<int> cpus;
  if (sched_getaffinity(thread_id, sizeof mask, mask.data()) != 0) return cpus;
  for (std::size_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

class CpuSampler final : public drain::Observer {
 public:
  explicit CpuSampler(Sampling& sampling)
      : sampling_(sampling),
        recording_(sampling.recording),
        step_cpus_(cpus_allowed(0)),
        rings_(step_cpus_.size()) {}

  void process_started(drain::Process& process, bool leads) override {
    const int pid = process.row().pid;
    announced_[pid] = &process;
    if (const auto task = tasks_.find(pid); task != tasks_.end()) task->second.owner = &process;
    if (leads) new_leaders_.push_back(pid);
  }

  void process_ended(drain::Process& process, std::int64_t /*end_ns*/) override {
    ended_.push_back(&process);
  }

  std::int64_t poll(std::int64_t now_ns) override {
    take_records(now_ns);
    attach_new_leaders();
    if (!ended_.empty()) forget_ended();
    if (needs_survey_ && now_ns - surveyed_ns_ > kSurveyIntervalNs) {
      needs_survey_ = false;
      surveyed_ns_ = now_ns;
      for (const auto& [pid, process] : announced_) survey(pid, *process, false);
    }
    return new_leaders_.empty() ? now_ns + rings_.fill_time_ns() / 4 : now_ns;
  }

  void finish(std::int64_t now_ns) override {
    attachments_.clear();
    take_records(now_ns);
    // Each can have used up to one period unseen.
    if (unsampled_threads_ >= 100 && unsampled_threads_ > kept_ / 10) {
      recording_.note(
          "cpu-threads-too-short",
          fmt::format("{} threads and processes are missing from the call paths: each "
                      "ended before using the {} of CPU time that one sample takes",
                      os::format_count(unsampled_threads_), os::format_duration(kSamplePeriodNs)));
    }
    if (lost_ == 0 && !rings_.was_ever_full()) return;
    recording_.note("cpu-samples-lost",
                    fmt::format("at least {} call-path samples were lost, and {} kept: the agent "
                                "fell behind; a higher kernel.perf_event_mlock_kb gives it longer",
                                os::format_count(lost_), os::format_count(kept_)));
  }

 private:
  struct Thread {
    // One that began while its parent was being attached to can have two events on a CPU.
    std::unordered_map<int, std::uint64_t> event_of_cpu;
  };

  struct Task {
    drain::Process* owner = nullptr;  // itself if it was announced, else its nearest such ancestor
    AddressSpace space;
    std::unordered_map<int, Thread> threads;
    std::int64_t covered_since_ns = kNever;  // what it starts after this inherits every event
  };

  // A few at a time: a full node takes thousands of events, and the rings fill meanwhile.
  void attach_new_leaders() {
    const std::int64_t until_ns = wire::clock_ns() + kAttachingNs;
    for (; !new_leaders_.empty() && wire::clock_ns() < until_ns; new_leaders_.pop_front()) {
      const int pid = new_leaders_.front();
      if (drain::Process* leader = owner_of(pid, nullptr)) survey(pid, *leader, true);
    }
  }

  // Learns a process and its descendants from /proc: those that were there before their events,
  // or whose records were lost.
  void survey(int root_pid, drain::Process& owner, bool attaching) {
    for (std::vector<int> pids = {root_pid}; !pids.empty();) {
      const int pid = pids.back();
      pids.pop_back();
      const bool has_own_survey = pid != root_pid && !attaching && announced_.contains(pid);
      if (has_own_survey || list_threads(pid).empty()) continue;
      Task& task = tasks_[pid];
      task.owner = owner_of(pid, &owner);
      if (attaching && task.covered_since_ns == kNever) attach_process(pid, task);
      sampling_.modules.map_from_proc(task.space, pid);
      for (const int thread_id : list_threads(pid)) {
        task.threads.try_emplace(thread_id);
        KernelFile children(fmt::format("/proc/{}/task/{}/children", pid, thread_id),
                            KernelFile::Shape::kList);
        std::string_view text = children.read().value_or("");
        while (const auto child = take_number(text)) pids.push_back(static_cast<int>(*child));
      }
    }
  }

  // Twice, for the threads that began meanwhile from one that had no events yet.
  void attach_process(int pid, Task& task) {
    std::set<int> attached;
    bool covered = true;
    for (int round = 0; round < 2; ++round) {
      for (const int thread_id : list_threads(pid)) {
        if (attached.insert(thread_id).second) covered = attach_thread(thread_id) && covered;
      }
    }
    if (covered) task.covered_since_ns = wire::clock_ns();
  }

  // A thread may move to any of the step's CPUs, but those it is bound to come first.
  bool attach_thread(int thread_id) {
    std::vector<int> cpus = cpus_allowed(thread_id);
    const std::size_t bound_count = cpus.size();
    for (const int cpu : step_cpus_) {
      if (!std::binary_search(cpus.begin(), cpus.begin() + bound_count, cpu)) cpus.push_back(cpu);
    }
    std::vector<os::UniqueFd> events;
    try {
      for (const int cpu : cpus) {
        os::UniqueFd event = rings_.attach(thread_id, cpu);
        const double pressure = descriptor_pressure(event.get());
        if (events.size() >= bound_count && pressure > 0.4) {
          recording_.note("cpu-sampling-partial",
                          "some ranks are sampled only on the CPUs that they were bound to at "
                          "first; raise the limit on open files if they move");
          break;
        }
        if (pressure > 0.8) throw std::system_error(EMFILE, std::generic_category(), "sampling");
        events.push_back(std::move(event));
      }
    } catch (const std::system_error& error) {
      if (error.code().value() == ESRCH) return true;
      recording_.note("cpu-sampling-unavailable",
                      fmt::format("call paths are missing: {}; {}", error.what(),
                                  perf_remedy(error.code().value())));
    }
    const bool covered = events.size() == cpus.size();
    if (!events.empty()) attachments_.push_back(std::move(events));
    return covered;
  }

  void forget_ended() {
    for (drain::Process* process : std::exchange(ended_, {})) {
      const auto found = announced_.find(process->row().pid);
      if (found != announced_.end() && found->second == process) announced_.erase(found);
    }
    // An event hangs up once its thread and all that inherited from it have ended.
    std::erase_if(attachments_, [](const std::vector<os::UniqueFd>& events) {
      pollfd first{.fd = events.front().get()};
      return ::poll(&first, 1, 0) == 1 && (first.revents & POLLHUP) != 0;
    });
  }

  drain::Process* owner_of(int pid, drain::Process* otherwise) const {
    const auto found = announced_.find(pid);
    return found == announced_.end() ? otherwise : found->second;
  }

  void take_records(std::int64_t until_ns) {
    rings_.drain(until_ns, [&](const perf::Record& record) { take(record); });
  }

  void take(const perf::Record& record) {
    if (const auto* lost = std::get_if<perf::Lost>(&record.what)) return lose(lost->records);
    if (const auto* fork = std::get_if<perf::Fork>(&record.what)) return begin(record, *fork);
    const auto* sample = std::get_if<perf::Sample>(&record.what);
    const auto found = tasks_.find(record.pid);
    if (found == tasks_.end()) return lose(sample != nullptr ? 1 : 0);
    Task& task = found->second;
    if (sample != nullptr) {
      emit(task, record, *sample);
    } else if (const auto* mapping = std::get_if<CodeMapping>(&record.what)) {
      sampling_.modules.map(task.space, *mapping);
    } else if (std::holds_alternative<perf::Exec>(record.what)) {
      task.space.clear();
      task.threads.try_emplace(record.thread_id);
    } else if (std::holds_alternative<perf::Exit>(record.what)) {
      const auto thread = task.threads.extract(record.thread_id);
      if (thread && thread.mapped().event_of_cpu.empty()) ++unsampled_threads_;
      if (task.threads.empty()) tasks_.erase(found);
    }
  }

  void lose(std::uint64_t records) {
    lost_ += static_cast<std::int64_t>(records);
    needs_survey_ = needs_survey_ || records > 0;
  }

  void begin(const perf::Record& record, const perf::Fork& fork) {
    const auto found = tasks_.find(fork.parent_pid);
    if (found == tasks_.end()) return;
    const Task& parent = found->second;
    Task& task = tasks_[record.pid];
    if (&task != &parent) {
      task = {.owner = owner_of(record.pid, parent.owner), .space = parent.space};
      if (parent.covered_since_ns <= record.time_ns) task.covered_since_ns = record.time_ns;
    }
    task.threads.try_emplace(record.thread_id);
  }

  void emit(Task& task, const perf::Record& record, const perf::Sample& sample) {
    auto& event_of_cpu = task.threads[record.thread_id].event_of_cpu;
    if (event_of_cpu.try_emplace(sample.cpu, sample.event_id).first->second != sample.event_id) {
      return;
    }
    const auto claim = sampling_.claims.find(record.thread_id);
    const bool is_shared = claim != sampling_.claims.end();
    if (is_shared && claim->second.is_in_python) return;
    if (is_shared) claim->second.sampled_ns += kSamplePeriodNs;
    if (!task.owner->window().keeps(record.time_ns, record.time_ns)) return;
    Unwinder& unwinder = sampling_.unwinder;
    const int path = sample.registers
                         ? unwinder.path(unwinder.walk(task.space, record.pid, *sample.registers,
                                                       sample.stack, Unwinder::Start::kInterrupted))
                         : unwinder.path({});
    if (is_shared) claim->second.path = path;
    sampling_.writer.add(*task.owner, record.pid, record.thread_id,
                         {.time_ns = record.time_ns, .weight_ns = kSamplePeriodNs, .stack = path});
    ++kept_;
  }

  Sampling& sampling_;
  drain::Recording& recording_;
  std::vector<int> step_cpus_;  // the agent runs on them
  perf::Rings rings_;
  std::vector<std::vector<os::UniqueFd>> attachments_;  // a thread's events, one for each CPU
  std::unordered_map<int, Task> tasks_;                 // by pid
  std::unordered_map<int, drain::Process*> announced_;  // by pid
  std::deque<int> new_leaders_;
  std::vector<drain::Process*> ended_;
  bool needs_survey_ = false;
  std::int64_t surveyed_ns_ = 0;
  std::int64_t lost_ = 0;
  std::int64_t kept_ = 0;
  std::int64_t unsampled_threads_ = 0;
};

}  // namespace

std::string perf_remedy(int error) {
  if (error == ENOMEM) return "raise kernel.perf_event_mlock_kb or the limit on locked memory";
  if (error == EMFILE || error == ENFILE) return "raise the limit on open files";
  const auto level = KernelFile("/proc/sys/kernel/perf_event_paranoid").read_number();
  if (!level) return "the kernel has no kernel.perf_event_paranoid, so it lacks CONFIG_PERF_EVENTS";
  const std::string setting = fmt::format("kernel.perf_event_paranoid is {}", *level);
  if (*level > 2) return setting + ", and must be 2 or less";
  return setting +
         ", which allows it, so a seccomp filter or a security module forbids it, or the program "
         "is set-user-ID or not dumpable";
}

std::unique_ptr<drain::Observer> make_cpu_sampler(Sampling& sampling) {
  return std::make_unique<CpuSampler>(sampling);
}

}  // namespace rankscope::sampling
