#include "runtime/sampling/node_sensors.hpp"

#include <fmt/format.h>

#include <fstream>

#include "runtime/sampling/nvml.hpp"
#include "tests/unit/sampling/rig.hpp"

namespace rankscope::sampling {
namespace {

using Values = std::vector<double>;

class Sensors : public testing::Test, public Rig {
 protected:
  ~Sensors() override { os::remove_tree(root); }

  void put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }

  void put_network(int bytes) const {
    std::string text = "Inter-| Receive | Transmit\n face |bytes packets|bytes packets\n";
    for (const char* name : {"lo", "bond0", "eth0"}) {
      text += fmt::format("{:>6}:{} 1 0 0 0 0 0 0 {} 1 0 0 0 0 0 0\n", name, bytes, 3 * bytes);
    }
    put("proc/net/dev", text);
  }

  void sample() {
    if (!sensors) sensors.emplace(recording, std::vector{2, 10}, root);
    sensors->sample(1);
  }

  std::filesystem::path root = testing::TempDir() + "sensors-" + os::random_token(8);
  std::optional<NodeSensors> sensors;
};

TEST_F(Sensors, WhatCannotBeReadIsAbsent) {
  recording.catalog().node.cpus = {{.os_index = 2}};
  put("sys/class/powercap/intel-rapl:0/name", "package-0");
  put("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data", "N/A (no PMA)");
  sample();
  sample();
  EXPECT_TRUE(metrics.empty());
  EXPECT_TRUE(recording.catalog().names.empty());
}

TEST_F(Sensors, OnlyTheStepsCpusAreSampledAndByRow) {
  recording.catalog().node.cpus = {{.os_index = 1}, {.os_index = 10}, {.os_index = 2}};
  put("proc/stat", "cpu  9 9 9 9\ncpu1 0 0 0 0\ncpu2 5 0 5 100 0\ncpu10 0 0 0 0 0\nintr 1");
  sample();
  put("proc/stat", "cpu  9 9 9 9\ncpu1 9 0 0 0\ncpu2 55 5 25 120 5\ncpu10 0 0 0 100 0\nintr 1");
  sample();
  sample();
  ASSERT_EQ(values("cpu.utilization"), (Values{75, 0}));
  EXPECT_EQ(metrics[0].cpu, 2);
  EXPECT_EQ(metrics[1].cpu, 1);
}

TEST_F(Sensors, MemoryIsPerNumaNodeWithTheCacheApart) {
  for (const int node : {0, 1, 12}) {
    put(fmt::format("sys/devices/system/node/node{}/meminfo", node),
        fmt::format("Node {0} MemTotal: {1} kB\nNode {0} MemFree: 100 kB\n"
                    "Node {0} Active(file): 20 kB\nNode {0} Inactive(file): 30 kB",
                    node, node == 1 ? 0 : 1000 + node));
  }
  sample();
  EXPECT_EQ(values("node.memory_used", "numa0"), Values{850 * 1024});
  EXPECT_EQ(values("node.memory_used", "numa12"), Values{862 * 1024});
  EXPECT_EQ(values("node.memory_cached", "numa12"), Values{50 * 1024});
  EXPECT_EQ(values("node.memory_used", "numa1"), Values{});
}

TEST_F(Sensors, NetworkCountsHardwareOnlyAndSurvivesAReset) {
  put("sys/class/net/eth0/device", "");
  for (const int bytes : {1000, 1500, 20}) {
    put_network(bytes);
    sample();
  }
  EXPECT_EQ(values("node.network_received", "eth0"), (Values{0, 500, 520}));
  EXPECT_EQ(values("node.network_sent", "eth0"), (Values{0, 1500, 1560}));
  EXPECT_EQ(metrics.size(), 6);
}

TEST_F(Sensors, WithoutHardwareVirtualInterfacesCount) {
  put_network(1);
  sample();
  EXPECT_EQ(values("node.network_sent", "bond0"), Values{0});
  EXPECT_EQ(values("node.network_sent", "lo"), Values{});
}

TEST_F(Sensors, InfinibandCountsWordsOfFourBytes) {
  const std::string ports = "sys/class/infiniband/mlx5_0/ports/";
  put(ports + "1/state", "4: ACTIVE");
  put(ports + "2/state", "1: DOWN");
  put(ports + "2/counters/port_rcv_data", "0");
  for (const std::int64_t words : {1LL << 60, (1LL << 60) + 25}) {
    put(ports + "1/counters/port_rcv_data", std::to_string(words));
    put(ports + "1/counters/port_xmit_data", std::to_string(2 * words));
    sample();
  }
  EXPECT_EQ(values("node.infiniband_received", "mlx5_0:1"), (Values{0, 100}));
  EXPECT_EQ(values("node.infiniband_sent", "mlx5_0:1"), (Values{0, 200}));
  EXPECT_EQ(metrics.size(), 4);
}

TEST_F(Sensors, EnergyGoesOnThroughAWrap) {
  const std::pair<std::string, std::string> zones[] = {
      {"intel-rapl:1", "package-1"}, {"intel-rapl:1:0", "dram"}, {"intel-rapl-mmio:0", "twin"}};
  for (const int joules : {90, 98, 3}) {
    for (const auto& [zone, name] : zones) {
      put("sys/class/powercap/" + zone + "/name", name);
      put("sys/class/powercap/" + zone + "/max_energy_range_uj", "100000000");
      put("sys/class/powercap/" + zone + "/energy_uj", std::to_string(joules * 1'000'000));
    }
    put("sys/cray/pm_counters/energy", fmt::format("{} J 1700000000 us", 500 + metrics.size()));
    sample();
  }
  EXPECT_EQ(values("node.energy", "package-1"), (Values{0, 8, 13}));
  EXPECT_EQ(values("node.energy", "package-1/dram"), (Values{0, 8, 13}));
  EXPECT_EQ(values("node.energy", "node"), (Values{0, 3, 6}));
}

class SimulatedNvml : public testing::Test, public Rig {
 protected:
  ~SimulatedNvml() override { unsetenv("SIMULATED_NVML"); }
  static constexpr std::int64_t kHourNs = 3'600'000'000'000;
};

TEST_F(SimulatedNvml, ListsTheGpusThatItMayUse) {
  const auto gpus = list_gpus({.is_all = true}, SIMULATED_NVML);
  ASSERT_EQ(gpus.size(), 2);
  EXPECT_EQ(gpus[1].uuid, "GPU-51301a7e-0000-0000-0000-000000000002");
  EXPECT_EQ(gpus[1].pci, "0004:a2:00.0");
  EXPECT_EQ(gpus[1].model, "Simulated GPU 2");
}

TEST_F(SimulatedNvml, OpensOnlyTheStepsOwnGpus) {
  setenv("SIMULATED_NVML", "first-is-anothers", 1);
  EXPECT_TRUE(list_gpus({}, SIMULATED_NVML).empty());
  for (const char* name : {"2", "GPU-51301a7e-0000-0000-0000-000000000002"}) {
    const auto gpus = list_gpus({.names = {name}}, SIMULATED_NVML);
    ASSERT_EQ(gpus.size(), 1);
    EXPECT_EQ(gpus[0].model, "Simulated GPU 2");
  }
}

TEST_F(SimulatedNvml, SamplesAGpuThatSlurmDidNotNameOnceItIsUsed) {
  setenv("SIMULATED_NVML", "first-is-anothers", 1);
  GpuSampler sampler(recording, {}, kHourNs, SIMULATED_NVML);
  const int used = recording.gpu({.uuid = "GPU-51301a7e-0000-0000-0000-000000000002"});
  recording.use_gpu(used);
  sampler.collect();
  sampler.finish(1, kHourNs);
  EXPECT_EQ(values("gpu.utilization", "", used), Values(2, 92));
  EXPECT_EQ(recording.catalog().node.gpus.size(), 1);
}

TEST_F(SimulatedNvml, NoLibraryOrNoDriverMeansNoGpus) {
  EXPECT_TRUE(list_gpus({.is_all = true}, "/nonexistent/libnvidia-ml.so.1").empty());
  setenv("SIMULATED_NVML", "no-driver", 1);
  GpuSampler(recording, {.is_all = true}, kHourNs, SIMULATED_NVML).finish(1);
  EXPECT_TRUE(metrics.empty());
  EXPECT_TRUE(recording.notes().empty());
}

TEST_F(SimulatedNvml, SamplesAtBothEndsAndMatchesByUuid) {
  const int old = recording.gpu({.uuid = "GPU-51301a7e-0000-0000-0000-000000000002"});
  GpuSampler(recording, {.is_all = true}, kHourNs, SIMULATED_NVML).finish(1, kHourNs);
  const int full = 1;
  EXPECT_EQ(values("gpu.utilization", "", full), (Values{90, 90}));
  EXPECT_EQ(values("gpu.memory_utilization", "", full), (Values{40, 40}));
  EXPECT_EQ(values("gpu.memory_used", "", full), Values(2, 5LL << 30));
  EXPECT_EQ(values("gpu.power", "", full), Values(2, 250.5));
  EXPECT_EQ(values("gpu.energy", "", full), (Values{0, 2}));
  EXPECT_EQ(values("gpu.sm_clock", "", full), Values(2, 1980));
  EXPECT_EQ(values("gpu.memory_clock", "", full), Values(2, 2619));
  EXPECT_EQ(values("gpu.utilization", "", old), Values(2, 92));
  EXPECT_EQ(values("gpu.memory_used", "", old), Values(2, 6LL << 30));
  EXPECT_EQ(values("gpu.power", "", old), Values{});
  EXPECT_EQ(values("gpu.energy", "", old), Values{});
}

TEST_F(SimulatedNvml, ASickGpuSaysWhy) {
  setenv("SIMULATED_NVML", "sick", 1);
  GpuSampler(recording, {.is_all = true}, kHourNs, SIMULATED_NVML).finish(1, kHourNs);
  EXPECT_EQ(values("gpu.temperature", "", 0), Values(2, 91));
  EXPECT_EQ(values("gpu.power", "", 0), Values(2, 300));
  EXPECT_EQ(values("gpu.throttled", "thermal", 0), Values(2, 100));
  EXPECT_EQ(values("gpu.throttled", "hardware", 0), Values(2, 0));
  EXPECT_EQ(values("gpu.throttled", "thermal", 1), Values(2, 0));
  EXPECT_EQ(values("gpu.ecc_errors", "corrected", 0), (Values{0, 1}));
  EXPECT_EQ(values("gpu.nvlink_sent", "", 0), (Values{0, 3072}));
  EXPECT_EQ(values("gpu.xid", "", 0), Values{79});
  EXPECT_EQ(note("gpu-xid"), "GPU 0004:a0:00.0 reported Xid 79");
}

TEST_F(SimulatedNvml, ADriverThatHangsIsLeftBehindWithANote) {
  setenv("SIMULATED_NVML", "slow", 1);
  GpuSampler(recording, {.is_all = true}, kHourNs, SIMULATED_NVML).finish(1, 50'000'000);
  EXPECT_NE(note("gpu-metrics-missing").find("did not answer"), std::string::npos);
}

}  // namespace
}  // namespace rankscope::sampling
