// Prints "CASE<tab>MILLISECONDS" for each round of each case. tests/bench/placement.py runs it.
#include <fmt/format.h>

#include <chrono>
#include <cstdlib>

#include "runtime/placement/planner.hpp"
#include "tests/support/machines/machines.hpp"

namespace {

template <typename Work>
void measure(const std::string& name, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  const bool correct = work();
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  if (!correct) std::abort();
  fmt::print("{}\t{}\n", name, took.count());
}

void measure_all(int rounds) {
  using namespace rankscope::placement;
  const std::string xml = rankscope::test::Machine{
      .sockets = 1,
      .numa_per_socket = 4,
      .cores_per_cache = {18, 18, 16, 16},
      .threads = 4,
      .memory_only_nodes = true,
      .gpu_places = {3, 3, 1, 1, 0, 0, 2,
                     2}}.xml();
  const Topology node = Topology::from_xml(xml);
  for (int round = rounds; round > 0; --round) {
    measure("discover this machine", [] { return !Topology::discover().cpus().empty(); });
    measure("load 272 CPUs from XML", [&] { return Topology::from_xml(xml).cpus().size() == 272; });
    for (const int tasks : {1, 8, 68, 272, 544}) {
      const Request request{.cpus = node.all_cpus(), .tasks = tasks};
      measure(fmt::format("plan {} tasks on 272 CPUs", tasks),
              [&] { return std::ssize(plan(node, request).tasks) == tasks; });
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  measure_all(argc > 1 ? std::atoi(argv[1]) : 1);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
