// The collector on a simulated node, whose ranks' records are generated between its passes.
//
//   simulated_node load RANKS CALLS_PER_SECOND PASSES   a line per pass: its period, the CPU time
//   of
//                                                       all threads and of the busiest, and its
//                                                       calls
//   simulated_node threads RANKS PASSES                 a line per pass: its length with 1 thread
//   and
//                                                       with 2, for the same calls
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <thread>

#include "runtime/os/process.hpp"
#include "runtime/os/text.hpp"
#include "runtime/spool/reader.hpp"
#include "tests/support/simulated_node.hpp"

namespace rankscope::drain {
namespace {

constexpr std::int64_t kLongestPeriodNs = 250'000'000;
// Until each ring has been round once, the collector also pays for mapping it.
constexpr std::int64_t kWarmingCalls = wire::kRingBytes / sizeof(wire::mpi::CallRecord);

// Each rank has made that many calls in the period that ends now.
void generate(SimulatedNode& node, std::int64_t calls, std::int64_t period_ns) {
  const std::uint64_t from = node.ranks[0].now_ticks();
  std::this_thread::sleep_for(std::chrono::nanoseconds(period_ns));
  // The last tenth is left for the jitter.
  const std::uint64_t pace = (node.ranks[0].now_ticks() - from) * 9 / 10 / calls;
  cpu_set_t own{};
  sched_getaffinity(0, sizeof own, &own);
  for (SimulatedRank& rank : node.ranks) {
    // Its records are to lie in its own core's cache.
    sched_setaffinity(0, sizeof own, &rank.affinity());
    rank.set_time(from, pace);
    for (const std::int64_t end = rank.calls() + calls; rank.calls() < end;)
      rank.exchange(static_cast<int>(rank.calls() / 3));
  }
  sched_setaffinity(0, sizeof own, &own);
}

std::map<int, std::int64_t> cpu_ns_by_thread() {
  std::map<int, std::int64_t> times;
  for (const std::string& name : os::list_folder("/proc/self/task")) {
    constexpr unsigned kThreadsRunTime = 6;  // The kernel's number for such a clock.
    const unsigned id = os::to_integer<unsigned>(name).value_or(0);
    times[static_cast<int>(id)] =
        wire::clock_ns(static_cast<clockid_t>(~id << 3 | kThreadsRunTime));
  }
  return times;
}

bool has_every_call(SimulatedNode& node) {
  node.finish();
  std::int64_t calls = 0;
  std::int64_t counted = 0;
  for (const SimulatedRank& rank : node.ranks) calls += rank.calls();
  for (const SummaryRow& total : node.recording.catalog().totals) counted += total.calls;
  return counted == calls &&
         spool::survey(node.part.path(), spool::Layout<spool::Event>::kStream).rows == calls;
}

bool measure_load(int ranks, std::int64_t rate, int passes) {
  SimulatedNode node(ranks, ranks);
  node.session.pass();
  for (std::int64_t period_ns = 1'000'000; passes > 0;) {
    const std::int64_t before = node.ranks[0].calls();
    generate(node, rate * period_ns / kSecondNs, period_ns);
    auto earlier = cpu_ns_by_thread();
    const std::int64_t began_ns = wire::clock_ns();
    node.session.pass();
    std::int64_t all_ns = 0;
    std::int64_t most_ns = 0;
    for (const auto& [thread, ns] : cpu_ns_by_thread()) {
      all_ns += ns - earlier[thread];
      most_ns = std::max(most_ns, ns - earlier[thread]);
    }
    if (before > kWarmingCalls) {
      std::printf("%ld %ld %ld %ld\n", period_ns, all_ns, most_ns,
                  ranks * (node.ranks[0].calls() - before));
      --passes;
    }
    // A ring that is half full would ring the doorbell.
    period_ns = std::min({node.session.next_pass_ns().value_or(INT64_MAX) - began_ns,
                          kLongestPeriodNs, kWarmingCalls / 2 * kSecondNs / rate});
  }
  return has_every_call(node);
}

bool measure_threads(int ranks, int passes) {
  // At its limit, the collector finds the rings nearly full.
  const std::int64_t calls = kWarmingCalls * 3 / 4;
  SimulatedNode alone(ranks, 1);
  SimulatedNode paired(ranks, 2);
  const auto time_pass = [&](SimulatedNode& node) {
    generate(node, calls, 20'000'000);
    const std::int64_t began_ns = wire::clock_ns();
    node.session.pass();
    return wire::clock_ns() - began_ns;
  };
  for (int pass = -2; pass < passes; ++pass) {
    const std::int64_t alone_ns = time_pass(alone);
    const std::int64_t paired_ns = time_pass(paired);
    if (pass >= 0) std::printf("%ld %ld %ld\n", alone_ns, paired_ns, ranks * calls);
  }
  return has_every_call(alone) && has_every_call(paired);
}

}  // namespace
}  // namespace rankscope::drain

int main(int count, char** words) try {
  using namespace rankscope::drain;
  const std::string_view mode = count > 1 ? words[1] : "";
  if (mode == "load" && count == 5)
    return measure_load(std::atoi(words[2]), std::atoll(words[3]), std::atoi(words[4])) ? 0 : 1;
  if (mode == "threads" && count == 4)
    return measure_threads(std::atoi(words[2]), std::atoi(words[3])) ? 0 : 1;
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
