#include <gtest/gtest.h>

#include <random>

#include "runtime/placement/planner.hpp"
#include "tests/support/machines/machines.hpp"

namespace rankscope::placement {
namespace {

template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

TEST(CpuSet, PrintsTheShortestList) {
  EXPECT_EQ(CpuSet::parse(" 8, 0-2,3 ,63-65,2\n").to_string(), "0-3,8,63-65");
  EXPECT_TRUE(CpuSet::parse("").empty());
}

TEST(CpuSet, NamesWhatIsWrongWithAList) {
  for (const auto& [list, cause] : {std::pair{"3-1", "3-1 runs backwards"},
                                    {"1,,2", "'' is not"},
                                    {"-1", "'-1' is not"},
                                    {"1-", "'' is not"},
                                    {"0x3", "'0x3' is not"},
                                    {"1-2-3", "'2-3' is not"},
                                    {"0-99999999999", "from 0 to 65535"}}) {
    EXPECT_NE(error_of([text = list] { CpuSet::parse(text); }).find(cause), std::string::npos)
        << list;
  }
}

TEST(CpuSet, OperationsAgreeWithMembership) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    CpuSet left;
    CpuSet right;
    for (int count = round % 20; count > 0; --count) {
      left.insert(static_cast<int>(random() % 200));
      right.insert(static_cast<int>(random() % (1 + round)));
    }
    for (int index = 0; index < 200; ++index) {
      ASSERT_EQ((left | right).contains(index), left.contains(index) || right.contains(index));
      ASSERT_EQ((left & right).contains(index), left.contains(index) && right.contains(index));
      ASSERT_EQ((left - right).contains(index), left.contains(index) && !right.contains(index));
    }
    cpu_set_t mask;
    left.to_mask(mask);
    ASSERT_EQ(CpuSet::from_mask(mask), left);
    ASSERT_EQ(CpuSet::parse((left - right).to_string()), left - right);
  }
}

TEST(Topology, ReadsGapsMemoryOnlyNodesAndEachGpuOnce) {
  const Topology node = test::Machine{
      .cpu_stride = 2,
      .numa_stride = 8,
      .memory_only_nodes = true,
      .gpu_places = {1, 0}}.topology();
  EXPECT_EQ(node.cpus().size(), 16U);
  EXPECT_EQ(node.numa_of(node.all_cpus()).to_string(), "0,8");
  EXPECT_EQ(node.memory_only_numa().to_string(), "16,24");
  ASSERT_EQ(node.gpus().size(), 2U);
  EXPECT_EQ(node.gpus()[0].pci, "0000:10:00.0");
  EXPECT_EQ(node.gpus()[0].numa, 8);
  EXPECT_EQ(node.gpus()[0].uuid, "GPU-a0f0-1234");
  EXPECT_EQ(node.gpus()[0].model, "Test GPU");
}

TEST(Topology, AbstractCoresAreInHardwareOrder) {
  const Topology node = test::Machine{}.topology();
  EXPECT_EQ(node.cpus_of_abstract_cores("0,5-6").to_string(), "0,5-6,8,13-14");
  EXPECT_EQ(node.cpus_of_abstract_cores("9").to_string(), "1,9");
}

TEST(Topology, IdenticalNodesGiveTheSameXml) {
  const std::string first = test::Machine{.gpu_places = {0}}.xml();
  std::string second = first;
  second.replace(second.find("1073741824"), 10, "1070000000");
  second.replace(second.find("a0f0"), 4, "ffff");
  second.insert(second.find("<object type=\"Package\""), R"(<info name="HostName" value="n2"/>)");
  const Topology node = Topology::from_xml(second);
  EXPECT_EQ(node.to_xml(), Topology::from_xml(first).to_xml());
  EXPECT_EQ(Topology::from_xml(node.to_xml()).gpus().at(0).local_cpus, node.gpus()[0].local_cpus);
}

TEST(Topology, DiscoveryCoversOurCpusAndSurvivesItsOwnXml) {
  const Topology node = Topology::discover();
  EXPECT_TRUE(node.all_cpus().includes(CpuSet::of_thread()));
  EXPECT_EQ(node.to_xml().find("HostName"), std::string::npos);
  EXPECT_EQ(Topology::from_xml(node.to_xml()).all_cpus(), node.all_cpus());
}

TEST(Topology, XmlCutAnywhereIsRefused) {
  const std::string xml = test::Machine{.sockets = 1}.xml();
  for (std::size_t length = 0; length + 2 < xml.size(); length += 7) {
    EXPECT_TRUE(
        error_of([&] { Topology::from_xml(xml.substr(0, length)); }).starts_with("not a topology"));
  }
}

TEST(GpuLists, ResolveOrdinalsUuidsAndCgroupNumbering) {
  const Topology node = test::Machine{.gpu_places = {0, 0, 1, 1}}.topology();
  using List = std::vector<int>;
  EXPECT_EQ(resolve_gpus(node, "3, 1"), (List{3, 1}));
  EXPECT_EQ(resolve_gpus(node, "GPU-a2,MIG-GPU-a1f0-1234/1/0,GPU-a,7,-1"), (List{2, 1}));
  EXPECT_EQ(resolve_gpus(node, "NoDevFiles"), List{});
  EXPECT_EQ(resolve_gpus(node, "0,1", "2,3"), (List{2, 3}));
  EXPECT_EQ(resolve_gpus(node, "3", "2,3"), List{3});
  EXPECT_EQ(visible_ordinal(node, 3, "0,1", "2,3"), 1);
  EXPECT_EQ(visible_ordinal(node, 0, "1,2"), std::nullopt);
}

TEST(GpuLists, ReorderingHidesNothing) {
  const Topology node = test::Machine{.gpu_places = {0, 0, 1, 1}}.topology();
  EXPECT_EQ(nearest_first(node, {3, 2}, "0,1,GPU-a2,3"), "3,GPU-a2,0,1");
  EXPECT_EQ(nearest_first(node, {3}, "0,1", "1,3"), "1,0");
  EXPECT_EQ(nearest_first(node, {1}, "0,9,1"), "0,9,1");
}

}  // namespace
}  // namespace rankscope::placement
