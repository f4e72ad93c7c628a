// Which of a node's networks to use. UCX alone takes the fastest, even if that leads nowhere.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace rankscope::agent {

struct Interface {
  std::string name, ip;
};

// Those that are up, with the one that has Slurm's address for this node first. Loopback counts
// only where there is no other. It may wait for the controller and for DNS.
std::vector<Interface> interfaces_by_preference(const std::string& node_name);

// The one that the kernel would send through.
std::optional<std::string> interface_towards(const std::string& host);

// Whether the site's env= keys choose for UCX.
bool site_chose_network();

// NAME=VALUE, to keep the writers to the interfaces over which the agents met, and to one RDMA
// port: each further one takes over 30 MiB of a writer's memory.
std::vector<std::string> writers_network(
    const std::set<std::string>& interfaces,
    const std::filesystem::path& rdma_devices = "/sys/class/infiniband");

}  // namespace rankscope::agent
