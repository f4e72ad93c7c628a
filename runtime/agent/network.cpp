#include "runtime/agent/network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "runtime/os/file.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/ask_slurm.hpp"

namespace rankscope::agent {
namespace {

constexpr const char* kLoopback = "lo";

std::string ip_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, sizeof(sockaddr_storage), text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  return text.data();
}

// One entry for each address, those of IPv4 first, as UCX prefers them.
std::vector<Interface> own_addresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          (entry->ifa_flags & IFF_RUNNING) == 0) {
        continue;
      }
      const std::string label = entry->ifa_name;
      const std::string ip = ip_of(entry->ifa_addr);
      if (!ip.starts_with("fe80:")) found.push_back({label.substr(0, label.find(':')), ip});
    }
  }
  return found;
}

std::optional<std::string> first_active_port(const std::filesystem::path& devices) {
  const auto sorted = [](const std::filesystem::path& folder) {
    const std::vector<std::string> names = os::list_folder(folder);
    return std::set<std::string>(names.begin(), names.end());
  };
  for (const std::string& device : sorted(devices)) {
    for (const std::string& port : sorted(devices / device / "ports")) {
      const auto state = os::read_file(devices / device / "ports" / port / "state");
      if (os::trimmed(state.value_or("")).ends_with(": ACTIVE"))
        return os::joined({device, port}, ":");
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> interface_towards(const std::string& host) {
  const addrinfo wanted{.ai_socktype = SOCK_DGRAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), "9", &wanted, &list) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    // Connecting a datagram socket chooses a route, and sends nothing.
    const os::UniqueFd probe(socket(entry->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage storage{};
    auto* const source = reinterpret_cast<sockaddr*>(&storage);
    socklen_t bytes = sizeof(storage);
    if (connect(probe.get(), entry->ai_addr, entry->ai_addrlen) != 0 ||
        getsockname(probe.get(), source, &bytes) != 0) {
      continue;
    }
    for (const Interface& own : own_addresses()) {
      if (own.ip == ip_of(source)) return own.name;
    }
  }
  return std::nullopt;
}

std::vector<Interface> interfaces_by_preference(const std::string& node_name) {
  std::vector<Interface> interfaces;
  for (const Interface& own : own_addresses()) {
    if (std::ranges::count(interfaces, own.name, &Interface::name) == 0) interfaces.push_back(own);
  }
  if (interfaces.size() > 1)
    std::erase_if(interfaces, [](const Interface& own) { return own.name == kLoopback; });
  if (interfaces.size() < 2) return interfaces;
  const std::string address = node_name.empty() ? "" : step::ask_slurm({"address", node_name});
  const auto slurms = interface_towards(address.empty() ? os::host_name() : address);
  std::stable_partition(interfaces.begin(), interfaces.end(),
                        [&](const Interface& own) { return own.name == slurms; });
  return interfaces;
}

bool site_chose_network() {
  return std::getenv("UCX_NET_DEVICES") != nullptr || std::getenv("UCX_TLS") != nullptr;
}

std::vector<std::string> writers_network(const std::set<std::string>& interfaces,
                                         const std::filesystem::path& rdma_devices) {
  if (interfaces.empty() || site_chose_network()) return {};
  const std::string list = os::joined({interfaces.begin(), interfaces.end()}, ",");
  const auto port = first_active_port(rdma_devices);
  std::vector<std::string> variables{"UCX_NET_DEVICES=" + (port ? *port + "," : "") + list};
  if (std::getenv("OMPI_MCA_btl_tcp_if_include") == nullptr &&
      std::getenv("OMPI_MCA_btl_tcp_if_exclude") == nullptr) {
    variables.push_back("OMPI_MCA_btl_tcp_if_include=" + list);
  }
  return variables;
}

}  // namespace rankscope::agent
