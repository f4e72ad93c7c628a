#pragma once

#include <ucp/api/ucp.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "runtime/agent/loop.hpp"
#include "runtime/ipc/fields.hpp"

namespace rankscope::agent {

// Messages between agents, as UCX active messages. It is never taken down: its process ends.
class Transport {
 public:
  using Peer = ucp_ep_h;

  struct Handlers {
    std::function<void(const ipc::Fields& message, std::int64_t arrival_ns)> on_message;
    std::function<void(Peer)> on_failure;
  };

  Transport(Loop& loop, Handlers handlers);  // Throws if UCX finds no way to communicate.

  [[nodiscard]] const std::string& address() const { return address_; }

  Peer connect(const std::string& address);  // nullptr if it cannot be reached
  void send(Peer peer, const ipc::Fields& message);

 private:
  struct Arrival {
    std::string bytes;
    std::int64_t time_ns;
  };

  bool progress();

  Handlers handlers_;
  ucp_worker_h worker_ = nullptr;
  std::string address_;
  std::deque<Arrival> arrivals_;
  std::vector<Peer> failures_;
};

}  // namespace rankscope::agent
