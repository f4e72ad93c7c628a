#include <gtest/gtest.h>

#include "runtime/placement/evidence.hpp"
#include "runtime/placement/planner.hpp"
#include "tests/support/machines/machines.hpp"

namespace rankscope::placement {
namespace {

// "CPUS/GPUS CPUS/GPUS +POOL"
std::string planned(const test::Machine& machine, Request request) {
  const Topology node = machine.topology();
  if (request.cpus.empty()) request.cpus = node.all_cpus();
  const Plan result = plan(node, request);
  std::string text;
  for (const TaskPlacement& task : result.tasks) {
    text += task.cpuset.to_string();
    for (const int gpu : task.gpus) text += "/" + std::to_string(gpu);
    text += " ";
  }
  return text + "+" + result.shared_pool.to_string();
}

test::Machine two_by_four(std::vector<int> gpu_places = {}) {
  return {.threads = 1, .gpu_places = std::move(gpu_places)};
}

TEST(Planner, SharesOutWholeCoresEvenly) {
  EXPECT_EQ(planned({}, {.tasks = 1}), "0-15 +");
  EXPECT_EQ(planned({}, {.tasks = 2}), "0-3,8-11 4-7,12-15 +");
  EXPECT_EQ(planned(two_by_four(), {.tasks = 3}), "0-1 2-3 4-5 +6-7");
  EXPECT_EQ(planned(two_by_four(), {.tasks = 6}), "0-1 2 3 4-5 6 7 +");
}

TEST(Planner, KeepsTasksInOneCacheWhereTheyFit) {
  const test::Machine machine{.sockets = 1, .caches_per_numa = 2, .threads = 1};
  EXPECT_EQ(planned(machine, {.tasks = 2, .cpus_per_task = 3}), "0-2 4-6 +3,7");
}

TEST(Planner, SpansNumaNodesOnlyWithTheTaskThatDoesNotFit) {
  EXPECT_EQ(planned({.cores_per_cache = {5}, .threads = 1}, {.tasks = 3, .cpus_per_task = 3}),
            "0-2 3-4,8 5-7 +9");
}

TEST(Planner, SplitsCoresOnlyWhenTheyRunOut) {
  const test::Machine machine{.sockets = 1, .cores_per_cache = {2}, .threads_adjacent = true};
  EXPECT_EQ(planned(machine, {.tasks = 2, .cpus_per_task = 1}), "0-1 2-3 +");
  EXPECT_EQ(planned(machine, {.tasks = 3}), "0 1 2-3 +");
  EXPECT_EQ(planned(machine, {.tasks = 5}), "0 0 1 2 3 +");
  EXPECT_EQ(planned(machine, {.cpus = CpuSet::parse("1-3"), .tasks = 2}), "1 2-3 +");
}

TEST(Planner, PoliciesDiffer) {
  const test::Machine machine = two_by_four({1, 1});
  EXPECT_EQ(planned(machine, {.tasks = 2}), "0-1,4-5/0 2-3,6-7/1 +");
  EXPECT_EQ(planned(machine, {.tasks = 4}), "0-1/0 2-3/1 4-5/0 6-7/1 +");
  EXPECT_EQ(planned(machine, {.tasks = 4, .policy = Policy::kGpu}), "4/0 5/1 6/0 7/1 +0-3");
  EXPECT_EQ(planned(machine, {.tasks = 2, .policy = Policy::kNuma}), "0-3/1 4-7/0 +");
  EXPECT_EQ(planned(two_by_four(), {.tasks = 2, .policy = Policy::kCore}), "0 4 +1-3,5-7");
  EXPECT_EQ(planned(two_by_four(), {.tasks = 2, .policy = Policy::kNone}), "0-7 0-7 +");
}

TEST(Planner, TaskNumbersFollowGpuNumbers) {
  EXPECT_EQ(planned(two_by_four({1, 1, 0, 0}), {.tasks = 4}), "4-5/0 6-7/1 0-1/2 2-3/3 +");
  EXPECT_EQ(planned(two_by_four({0, 0, 1, 1}), {.tasks = 1}), "0-7/0/1/2/3 +");
}

TEST(Planner, FollowsTheGpusThatSlurmGave) {
  const test::Machine machine = two_by_four({0, 0, 1, 1});
  EXPECT_EQ(planned(machine, {.tasks = 2, .task_gpus = {{3}, {0}}}), "4-7/3 0-3/0 +");
  EXPECT_EQ(planned(machine, {.tasks = 2, .task_gpus = {{1, 2}, {1, 2}}}), "0-3/1 4-7/2 +");
  EXPECT_EQ(planned(machine, {.tasks = 2, .gpus = std::vector<int>{}}), "0-3 4-7 +");
}

TEST(Planner, ASharedNodeKeepsAGpuForEachTaskAndItsCores) {
  const test::Machine machine = two_by_four({0, 1});
  EXPECT_EQ(planned(machine, {.cpus = CpuSet::parse("0-3"), .tasks = 2}), "0-1/0 2-3/1 +");
  EXPECT_EQ(planned(machine, {.cpus = CpuSet::parse("0-4"), .gpus = {{1}}}), "0-4/1 +");
}

TEST(Planner, RefusesWhatCannotBePlanned) {
  EXPECT_THROW(planned({}, {.tasks = 0}), std::invalid_argument);
  EXPECT_THROW(planned({}, {.cpus = CpuSet::parse("99")}), std::invalid_argument);
  EXPECT_THROW(planned({}, {.gpus = {{0}}}), std::invalid_argument);
  EXPECT_THROW(parse_policy("socket"), std::invalid_argument);
}

std::string judged(const std::vector<RankEvidence>& ranks) {
  std::string text;
  for (const Warning& warning :
       placement_warnings(test::Machine{.gpu_places = {0, 1}}.topology(), ranks)) {
    text += warning.code.text() + ": " + warning.text.substr(0, warning.text.find(';')) + "\n";
  }
  return text;
}

CpuSet list(const char* text) { return CpuSet::parse(text); }

TEST(Evidence, GoodPlacementsGetNoWarning) {
  EXPECT_EQ(judged({{0, list("0-1"), {0}, {list("0"), list("0"), list("1")}},
                    {1, list("4-5"), {0, 1}, {list("4")}}}),
            "");
  EXPECT_EQ(judged({{0, list("0-15")}}), "");
}

TEST(Evidence, NamesEachFault) {
  EXPECT_EQ(judged({{4, list("0")}, {5, list("8")}, {6, list("0")}, {7, list("1")}}),
            "placement-shared-cores: ranks 4-6 shared cores (CPUs 0,8)\n");
  EXPECT_EQ(judged({{0, list("0,4")}, {1, list("1,5")}}),
            "placement-spans-numa: ranks 0-1 spanned NUMA nodes although one would do "
            "(rank 0 has CPUs 0,4 on NUMA nodes 0-1)\n");
  EXPECT_EQ(judged({{3, list("0"), {1}}}),
            "placement-far-gpu: rank 3 used a far GPU "
            "(rank 3 is on NUMA node 0, and its GPU 0000:11:00.0 on 1)\n");
  EXPECT_EQ(judged({{0, list("0-3"), {}, {list("2"), list("2"), list("2")}}}),
            "placement-squeezed-threads: rank 0 had threads squeezed onto one CPU "
            "(rank 0 was given CPUs 0-3, but 3 of its threads may only use CPU 2)\n");
}

}  // namespace
}  // namespace rankscope::placement
