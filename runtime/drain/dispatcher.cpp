#include "runtime/drain/dispatcher.hpp"

#include <sched.h>

#include <algorithm>

namespace rankscope::drain {
namespace {

// Less than this takes hardly longer to decode than a helper takes to wake.
constexpr std::uint64_t kLeastShareBytes = 256 << 10;
constexpr std::uint64_t kUsualShareBytes = 2 << 20;
constexpr std::int64_t kShortestPeriodNs = 1'000'000;
// About half of what one thread can decode.
constexpr double kSpareCpuBytesPerNs = 1;

}  // namespace

std::size_t Dispatcher::place_of(const Process& process) const {
  return std::ranges::find_if(crew_.cpus(),
                              [&](int cpu) { return CPU_ISSET(cpu, &process.affinity()); }) -
         crew_.cpus().begin();
}

bool Dispatcher::has_spare_cpu() const {
  cpu_set_t taken{};
  for (const Job& job : jobs_) CPU_OR(&taken, &taken, &job.reader->process().affinity());
  return std::ranges::any_of(crew_.cpus(), [&](int cpu) { return !CPU_ISSET(cpu, &taken); });
}

void Dispatcher::decode(const std::vector<ProcessReader*>& readers, std::uint64_t until_ticks,
                        std::int64_t now_ns) {
  jobs_.clear();
  std::uint64_t bytes = 0;
  std::uint64_t most_bytes = 1;
  for (ProcessReader* reader : readers) {
    jobs_.push_back({reader, reader->look(), 0});
    bytes += jobs_.back().bytes;
    most_bytes = std::max(most_bytes, jobs_.back().bytes);
  }
  std::erase_if(jobs_, [](const Job& job) { return job.bytes == 0; });
  // A pass that is late must not lengthen the next period.
  const std::int64_t period_ns = std::max<std::int64_t>(
      std::min(now_ns, next_pass_ns_.value_or(now_ns)) - std::exchange(last_pass_ns_, now_ns), 1);
  const double bytes_per_ns = static_cast<double>(bytes) / static_cast<double>(period_ns);

  // No rank's records can be divided, and a spare core does the work at no cost to any rank.
  std::size_t threads =
      std::clamp<std::size_t>((bytes + most_bytes / 2) / most_bytes, 1, crew_.most_threads());
  if (threads > 1 && bytes_per_ns < kSpareCpuBytesPerNs && has_spare_cpu()) threads = 1;
  const std::size_t shares = crew_.hire(std::min<std::size_t>(threads, bytes / kLeastShareBytes));
  if (shares > 1) {
    decode_in_shares(shares, bytes, until_ticks);
  } else {
    for (const Job& job : jobs_) {
      job.reader->decode(until_ticks);
      ++heartbeat_;
    }
  }

  const double wanted_ns = static_cast<double>(threads * kUsualShareBytes) / bytes_per_ns;
  next_pass_ns_.reset();
  if (wanted_ns < kSecondNs)
    next_pass_ns_ = now_ns + std::max(static_cast<std::int64_t>(wanted_ns), kShortestPeriodNs);
}

void Dispatcher::decode_in_shares(std::size_t shares, std::uint64_t bytes,
                                  std::uint64_t until_ticks) {
  // A rank's processes share its window, and so must share a thread.
  const auto window_of = [](const Job& job) { return &job.reader->process().window(); };
  std::ranges::stable_sort(jobs_, {}, window_of);
  for (std::size_t at = 0; at < jobs_.size(); ++at) {
    const bool follows = at > 0 && window_of(jobs_[at]) == window_of(jobs_[at - 1]);
    jobs_[at].place = follows ? jobs_[at - 1].place : place_of(jobs_[at].reader->process());
  }
  std::ranges::stable_sort(jobs_, {}, &Job::place);

  std::vector<std::vector<ProcessReader*>> readers(shares);
  std::uint64_t before = 0;
  std::size_t share = 0;
  for (std::size_t at = 0; at < jobs_.size(); before += jobs_[at++].bytes) {
    if (at == 0 || window_of(jobs_[at]) != window_of(jobs_[at - 1]))
      share = (before + jobs_[at].bytes / 2) * shares / bytes;
    readers[share].push_back(jobs_[at].reader);
  }
  std::vector<spool::Lane*> lanes(shares);
  for (std::size_t number = 0; number < shares; ++number) lanes[number] = sink_.lane(number);

  crew_.run(shares, [&](std::size_t own) {
    // No lane keeps rows from one pass to the next, so that blocks stay in the order of time.
    if (lanes[own] != nullptr) lanes[own]->flush();
    for (ProcessReader* reader : readers[own]) {
      const Process::BesideOthers beside(reader->process(), node_mutex_, lanes[own]);
      reader->decode(until_ticks);
      ++heartbeat_;
    }
    if (lanes[own] != nullptr) lanes[own]->flush();
  });
}

}  // namespace rankscope::drain
