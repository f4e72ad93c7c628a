#include "runtime/agent/network.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "runtime/os/file.hpp"

namespace rankscope::agent {
namespace {

namespace fs = std::filesystem;
using Variables = std::vector<std::string>;

// A simulated /sys/class/infiniband.
class WritersNetwork : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"UCX_TLS", "UCX_NET_DEVICES", "OMPI_MCA_btl_tcp_if_include",
                             "OMPI_MCA_btl_tcp_if_exclude"}) {
      unsetenv(name);
    }
  }
  void TearDown() override { fs::remove_all(devices_); }

  void add_port(const char* device, const char* port, const char* state) {
    fs::create_directories(devices_ / device / "ports" / port);
    std::ofstream(devices_ / device / "ports" / port / "state") << state << "\n";
  }
  [[nodiscard]] Variables chosen() const { return writers_network({"eth0"}, devices_); }

 private:
  fs::path devices_ = fs::temp_directory_path() / ("rankscope-test-" + os::random_token(8));
};

TEST_F(WritersNetwork, IsTheAgentsInterfaceWhereThereIsNoRdma) {
  EXPECT_EQ(chosen(), (Variables{"UCX_NET_DEVICES=eth0", "OMPI_MCA_btl_tcp_if_include=eth0"}));
}

TEST_F(WritersNetwork, GainsOnlyTheFirstActivePort) {
  add_port("mlx5_0", "1", "1: DOWN");
  add_port("mlx5_1", "1", "5: ACTIVE_DEFER");
  add_port("mlx5_1", "2", "4: ACTIVE");
  add_port("mlx5_2", "1", "4: ACTIVE");
  EXPECT_EQ(chosen().at(0), "UCX_NET_DEVICES=mlx5_1:2,eth0");
}

TEST_F(WritersNetwork, YieldsToTheSite) {
  setenv("OMPI_MCA_btl_tcp_if_exclude", "docker0", 1);
  EXPECT_EQ(chosen(), Variables{"UCX_NET_DEVICES=eth0"});
  setenv("UCX_NET_DEVICES", "ib0", 1);
  EXPECT_EQ(chosen(), Variables{});
}

}  // namespace
}  // namespace rankscope::agent
