#pragma once

#include <ucp/api/ucp.h>

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/loop.hpp"
#include "runtime/ipc/fields.hpp"

namespace rankscope::agent {

// Messages between agents, as UCX active messages. It is never taken down: its process ends.
class Transport {
 public:
  struct Peer {
    ucp_ep_h endpoint = nullptr;
    std::string interface;
  };

  struct Arrival {
    ipc::Fields message;
    std::int64_t time_ns;
    std::string interface;
  };

  struct Handlers {
    std::function<void(const Arrival&)> on_message;
    std::function<void(ucp_ep_h)> on_failure;
  };

  Transport(Loop& loop, Handlers handlers);

  // Each interface has a worker of its own, which starts to listen at the first of these calls. An
  // empty name leaves the choice to UCX. Both throw if it finds no way to communicate there.
  const std::string& address(const std::string& interface) { return worker_on(interface).address; }
  std::optional<Peer> connect(const std::string& interface, const std::string& address);

  static void send(const Peer& peer, const ipc::Fields& message);
  // What has been sent but is still held here, as it is when a peer has stopped.
  static std::size_t unsent_bytes() { return unsent_bytes_; }

 private:
  struct Worker {
    Transport* owner;
    std::string interface, address;
    ucp_worker_h handle;
  };

  Worker& worker_on(const std::string& interface);
  bool progress();

  static inline std::size_t unsent_bytes_ = 0;

  Loop& loop_;
  Handlers handlers_;
  std::list<Worker> workers_;
  std::vector<Arrival> arrivals_;
  std::vector<ucp_ep_h> failures_;
};

}  // namespace rankscope::agent
