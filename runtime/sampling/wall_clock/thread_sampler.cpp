// Looks at every thread a few times a second. The scheduler says exactly how long a thread has run,
// queued and been blocked; a sample takes the time of its kind that no sample has taken yet.
#include <fmt/format.h>
#include <sched.h>

#include <csignal>
#include <random>
#include <system_error>

#include "runtime/sampling/wall_clock/stack_reader.hpp"

namespace rankscope::sampling {
namespace {

// A look takes its CPU from one rank, for which all others may wait. So the period grows with what
// a round of all threads costs, though less where the step leaves a core idle.
constexpr std::int64_t kPeriodsPerCost = 300, kCheaperWhenIdle = 8, kLongestPeriodNs = kSecondNs;
constexpr std::int64_t kBusyForNs = kSecondNs / 2, kIdleAfterNs = 10 * kSecondNs;
constexpr std::int64_t kWakingNs = 50'000;  // A round also costs a wake-up and a pass.
constexpr int kRoundsPerSlowLook = 8;

// The agent runs on the step's CPUs.
int own_cpu_count() {
  std::array<cpu_set_t, 8> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  return CPU_COUNT_S(sizeof mask, mask.data());
}

class ThreadSampler final : public drain::Observer {
 public:
  ThreadSampler(Sampling& sampling, int rate, bool has_cpu_sampler)
      : sampling_(sampling),
        has_cpu_sampler_(has_cpu_sampler),
        shortest_period_ns_(kSecondNs / rate),
        cost_factor_(kPeriodsPerCost * wire::kDefaultSampleRate /
                     std::max(rate, wire::kDefaultSampleRate)),
        period_ns_(shortest_period_ns_) {}

  void process_started(drain::Process& process, bool /*leads*/) override {
    watch(process.row().pid, process).owner = &process;
  }

  void process_ended(drain::Process& /*process*/, std::int64_t /*end_ns*/) override {}

  std::int64_t poll(std::int64_t now_ns) override {
    if (now_ns < due_ns_) return due_ns_;
    const std::int64_t cpu_ns = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID);
    ++round_;
    for (auto task = tasks_.begin(); task != tasks_.end();)
      task = look_at(task->first, task->second) ? std::next(task) : forget(task);
    std::int64_t cost_ns = wire::clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns + kWakingNs;
    if (std::exchange(all_ran_ns_, 0) < (cpus_ - 0.9) * (now_ns - std::exchange(round_ns_, now_ns)))
      cost_ns /= kCheaperWhenIdle;
    // Opening a program's files is dear, but soon over, so one round counts for little.
    const std::int64_t change_ns = std::min(cost_ns, 2 * period_ns_ / cost_factor_) - cost_ns_;
    cost_ns_ += change_ns / (2 * cost_ns < cost_ns_ ? 3 : 8);
    period_ns_ = std::clamp(cost_ns_ * cost_factor_, shortest_period_ns_,
                            std::max(kLongestPeriodNs, shortest_period_ns_));
    // At random, so as not to keep step with the program.
    return due_ns_ = wire::clock_ns() +
                     std::uniform_int_distribution(period_ns_ * 3 / 4, period_ns_ * 5 / 4)(random_);
  }

  void finish(std::int64_t /*now_ns*/) override {
    for (auto task = tasks_.begin(); task != tasks_.end();) task = forget(task);
    constexpr std::int64_t kNotable = 20;  // A program is hidden for a moment as it starts.
    const bool hides_memory = hidden_looks_ * kNotable > looks_;
    if (!hides_memory && perf_error_ == 0) return;
    std::string text;
    if (perf_error_ != 0)
      text = "call paths lack the native frames of running threads: " + perf_remedy(perf_error_);
    if (hides_memory) {
      const auto scope = KernelFile("/proc/sys/kernel/yama/ptrace_scope").read_number().value_or(0);
      text += fmt::format(
          "{} those of blocked threads and of Python: {}",
          text.empty() ? "call paths lack" : ". They also lack",
          scope > 1 ? fmt::format("kernel.yama.ptrace_scope is {}, and must be 1 or less", scope)
                    : "a program is static, setuid or not dumpable, or a security module forbids "
                      "reading it");
    }
    sampling_.recording.note("stacks-limited", text);
  }

 private:
  struct Thread {
    Thread(int pid, int id) : id(id), probe(pid, id) {}

    int id;
    ThreadProbe probe;
    std::optional<SchedulerTimes> times;
    std::int64_t looked_ns = 0, busy_ns = 0;
    std::int64_t owed_run_ns = 0, owed_queued_ns = 0, owed_blocked_ns = 0;
    std::optional<StackReader::Seen> blocked;  // where it was, if it has not run since
    int last_path = kNone;
    bool is_in_python = false;
    std::optional<drain::OpenCall> call;  // at the last look
    std::unique_ptr<perf::ThreadEvent> event;
    bool was_refused = false;
    bool is_busy = true;
  };

  struct Task {
    drain::Process* owner;  // itself if it was announced, else its nearest such ancestor
    StackReader stacks;
    std::map<int, Thread> threads;
  };
  using Tasks = std::map<int, Task>;

  Task& watch(int pid, drain::Process& owner) {
    if (const auto known = tasks_.find(pid); known != tasks_.end()) return known->second;
    return tasks_.emplace(pid, Task{&owner, {sampling_, exports_, pid}}).first->second;
  }

  Tasks::iterator forget(Tasks::iterator task) {
    for (auto& [id, thread] : task->second.threads) end(task->second, thread);
    return tasks_.erase(task);
  }

  void end(Task& task, Thread& thread) {
    take_kernels_samples(task, thread);
    sampling_.claims.erase(thread.id);
  }

  // False once the process has ended.
  bool look_at(int pid, Task& task) {
    // Launchers have no rank, and the ranks that they start announce themselves.
    if (task.owner->row().rank == kNone || !task.owner->window().selected()) {
      for (auto& [id, thread] : std::exchange(task.threads, {})) end(task, thread);
      return round_ % kRoundsPerSlowLook != 0 || kill(pid, 0) == 0;
    }
    bool has_begun = false;
    bool has_lost_thread = task.threads.empty();
    for (auto entry = task.threads.begin(); entry != task.threads.end();) {
      Thread& thread = entry->second;
      const std::int64_t now_ns = wire::clock_ns();
      // Most threads are helpers that seldom run, and that nothing waits for.
      if (thread.id != pid && !thread.is_busy && (round_ + thread.id) % kRoundsPerSlowLook != 0) {
        ++entry;
        continue;
      }
      const auto times = thread.probe.times();
      const bool has_run = times != thread.times || !thread.blocked;
      if (times && has_run && !std::exchange(has_begun, true) && !task.stacks.begin_round())
        return false;
      if (times && look_at(task, thread, *times, has_run, now_ns)) {
        ++entry;
        continue;
      }
      end(task, thread);
      entry = task.threads.erase(entry);
      has_lost_thread = true;
    }
    if (!has_lost_thread && task.stacks.image().thread_count() == task.threads.size()) return true;
    const std::vector<int> ids = list_threads(pid);
    for (const int id : ids) {
      const auto [entry, is_new] = task.threads.try_emplace(id, pid, id);
      if (!is_new) continue;
      entry->second.times = entry->second.probe.times();
      entry->second.looked_ns = entry->second.busy_ns = wire::clock_ns();
      if (has_cpu_sampler_) sampling_.claims[id] = {};
    }
    return !ids.empty();
  }

  // False once the thread has ended.
  bool look_at(Task& task, Thread& thread, const SchedulerTimes& times, bool has_run,
               std::int64_t now_ns) {
    const SchedulerTimes before = std::exchange(thread.times, times).value_or(times);
    const std::int64_t passed_ns = now_ns - std::exchange(thread.looked_ns, now_ns);
    const std::int64_t run_ns = times.run_ns - before.run_ns;
    const std::int64_t queued_ns = times.queued_ns - before.queued_ns;
    constexpr std::int64_t kBusyShare = 16;
    thread.is_busy =
        thread.is_busy ? now_ns - thread.busy_ns < kBusyForNs : run_ns > passed_ns / kBusyShare;
    if (run_ns > passed_ns / kBusyShare) thread.busy_ns = now_ns;
    all_ran_ns_ += run_ns + queued_ns;
    thread.owed_run_ns += run_ns;
    thread.owed_queued_ns += queued_ns;
    thread.owed_blocked_ns += passed_ns - run_ns - queued_ns;
    // Time that no look has explained for a while, as when a hypervisor took it, goes to no path.
    const std::int64_t most_ns = passed_ns + 2 * period_ns_;
    if (has_run) {
      const auto posture = thread.probe.posture();
      if (!posture) return false;
      ++looks_;
      hidden_looks_ += posture->is_hidden ? 1 : 0;
      look_at_moved(task, thread, *posture, now_ns, most_ns);
      const bool may_have_forked = thread.blocked && thread.blocked->state == ThreadState("child");
      if (may_have_forked || (round_ + thread.id) % kRoundsPerSlowLook == 0) {
        for (const int child : thread.probe.children()) watch(child, *task.owner);
      }
      if (run_ns > passed_ns / 50) open_event(thread);
    } else if (now_ns - thread.busy_ns > kIdleAfterNs) {
      thread.event.reset();  // Its ring is locked memory.
    }
    if (thread.blocked && thread.owed_blocked_ns > 0) {
      add(task, thread, now_ns, thread.blocked->path, thread.blocked->state,
          std::min(std::exchange(thread.owed_blocked_ns, 0), most_ns));
    }
    return true;
  }

  void look_at_moved(Task& task, Thread& thread, const Posture& posture, std::int64_t now_ns,
                     std::int64_t most_ns) {
    std::optional<int> python_path;
    thread.blocked.reset();
    if (posture.state != ThreadState("running")) {
      const StackReader::Seen seen = task.stacks.blocked(thread.id, posture);
      // If it woke meanwhile, the copy of its stack may be of two moments.
      if (thread.probe.posture() == posture) thread.blocked = seen;
      thread.is_in_python = seen.is_python;
      take_kernels_samples(task, thread);
    } else {
      const auto latest =
          thread.is_in_python && thread.event ? thread.event->take_latest() : std::nullopt;
      python_path = task.stacks.running_python(*task.owner, thread.id, latest ? &*latest : nullptr);
      thread.is_in_python = python_path.has_value();
      take_kernels_samples(task, thread);
    }
    if (thread.event && thread.event->take_news_of_code()) task.stacks.image().mark_stale();
    if (has_cpu_sampler_) {
      Sampling::Claim& claim = sampling_.claims[thread.id];
      thread.owed_run_ns -= std::exchange(claim.sampled_ns, 0);
      if (claim.path != kNone) thread.last_path = std::exchange(claim.path, kNone);
      claim.is_in_python = thread.is_in_python;
    }
    thread.owed_run_ns = std::clamp(thread.owed_run_ns, -period_ns_, most_ns + 2 * period_ns_);
    if (python_path) thread.last_path = *python_path;
    if (posture.state == ThreadState("running")) explain_running(task, thread, now_ns);
  }

  // The time that the kernel's own samples leave: all of Python's, that in the kernel, and
  // queueing.
  void explain_running(Task& task, Thread& thread, std::int64_t now_ns) {
    const auto call = thread.is_in_python ? std::nullopt : task.owner->open_call(thread.id);
    const bool stayed_in_call = call && call == std::exchange(thread.call, call);
    const auto path_in_call = [&] { return task.stacks.in_call(*task.owner, thread.id, *call); };
    Unwinder& unwinder = sampling_.unwinder;
    // A sample is due each period, so only more than that can have gone unseen.
    const std::int64_t unseen_ns =
        thread.owed_run_ns - (thread.event ? thread.event->period_ns() : period_ns_);
    const auto take = [&](int path, std::int64_t ns) {
      add(task, thread, now_ns, path, "running", ns);
      thread.owed_run_ns -= ns;
    };
    if (thread.is_in_python) {
      if (thread.owed_run_ns > 0) take(thread.last_path, thread.owed_run_ns);
    } else if (thread.was_refused && !has_cpu_sampler_) {
      thread.last_path = unwinder.extend(kNone, "[unknown]");
      if (thread.owed_run_ns > 0)
        take(call ? path_in_call() : thread.last_path, thread.owed_run_ns);
    } else if (unseen_ns >= period_ns_) {
      const bool is_known =
          has_cpu_sampler_ || (thread.event && !thread.event->take_news_of_loss());
      take(unwinder.extend(stayed_in_call ? path_in_call() : kNone,
                           is_known ? kKernelFrame : "[unknown]"),
           unseen_ns);
    }
    if (thread.owed_queued_ns < period_ns_ / 2 || (!call && thread.last_path == kNone)) return;
    add(task, thread, now_ns, call ? path_in_call() : thread.last_path, "queued",
        std::exchange(thread.owed_queued_ns, 0));
  }

  void take_kernels_samples(Task& task, Thread& thread) {
    if (!thread.event) return;
    thread.event->drain([&](std::int64_t time_ns, const perf::Sample& sample) {
      if (thread.is_in_python || has_cpu_sampler_) return;
      const int path = task.stacks.sampled(sample);
      if (!task.stacks.was_in_mpi()) thread.last_path = path;
      add(task, thread, time_ns, path, "running", thread.event->period_ns());
      thread.owed_run_ns -= thread.event->period_ns();
    });
  }

  void open_event(Thread& thread) {
    if (thread.event) {
      const std::int64_t own_ns = thread.event->period_ns();
      if (2 * own_ns > 3 * period_ns_ || 2 * period_ns_ > 3 * own_ns)
        thread.event->set_period(period_ns_);
      return;
    }
    if (thread.was_refused || (has_cpu_sampler_ && !thread.is_in_python)) return;
    try {
      thread.event = std::make_unique<perf::ThreadEvent>(thread.id, period_ns_);
      if (!thread.is_in_python) thread.owed_run_ns = 0;
    } catch (const std::system_error& error) {
      thread.was_refused = true;
      if (error.code().value() != ESRCH && !thread.is_in_python) perf_error_ = error.code().value();
    }
  }

  void add(Task& task, const Thread& thread, std::int64_t time_ns, int path, ThreadState state,
           std::int64_t ns) {
    const bool runs = state == ThreadState("running");
    sampling_.writer.add(*task.owner, task.stacks.image().pid(), thread.id,
                         {.time_ns = time_ns,
                          .weight_ns = runs ? ns : 0,
                          .stack = path,
                          .wait_ns = runs ? 0 : ns,
                          .state = static_cast<std::int32_t>(state.index())});
  }

  Sampling& sampling_;
  bool has_cpu_sampler_;
  std::int64_t shortest_period_ns_, cost_factor_;
  std::int64_t period_ns_, cost_ns_ = 0, due_ns_ = 0, round_ = 0;
  std::int64_t round_ns_ = 0, all_ran_ns_ = 0;  // when the last round began, and the CPU time since
  int cpus_ = own_cpu_count();
  std::minstd_rand random_{static_cast<std::uint32_t>(wire::clock_ns())};
  python::Interpreter::ExportCache exports_;
  Tasks tasks_;
  std::int64_t looks_ = 0, hidden_looks_ = 0;
  int perf_error_ = 0;
};

}  // namespace

std::unique_ptr<drain::Observer> make_thread_sampler(Sampling& sampling, int rate,
                                                     bool has_cpu_sampler) {
  return std::make_unique<ThreadSampler>(sampling, rate, has_cpu_sampler);
}

}  // namespace rankscope::sampling
