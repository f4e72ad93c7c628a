#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/agent/agent_config.hpp"
#include "runtime/agent/network.hpp"
#include "runtime/agent/transport.hpp"

namespace rankscope::agent {

// How agents find a way to each other, through the rendezvous. A parent offers the interface of
// Slurm's address for its node, and all its others only if a child stays away. A child calls on
// each one that is offered. None of it holds up the loop, whatever the file system does.
class Meeting {
 public:
  struct Handlers {
    std::function<bool()> have_children_come, has_parent_answered;
    // Takes a new connection to the parent, and this agent's address on its interface.
    std::function<void(const Transport::Peer& parent, const std::string& own_address)> on_route;
    std::function<void(const std::string& cause)> on_failure;
  };

  Meeting(Loop& loop, const AgentConfig& config, Transport& transport, Handlers handlers)
      : loop_(loop), config_(config), transport_(transport), handlers_(std::move(handlers)) {}

  void offer();
  void look_for_parent(int parent, std::int64_t pause_ns = 2'000'000);

  // Each is empty until it is offered, or has been read.
  [[nodiscard]] const std::string& own_token() const { return offer_.token; }
  [[nodiscard]] const std::string& parent_token() const { return parent_token_; }

 private:
  void publish(std::vector<Interface> interfaces, std::size_t count);
  void call(const ipc::Contact& contact);

  Loop& loop_;
  const AgentConfig& config_;
  Transport& transport_;
  Handlers handlers_;
  ipc::PeerAddress offer_;
  std::string parent_token_;
  std::map<std::string, std::vector<std::int64_t>> calls_ns_;  // by the contact's address
};

}  // namespace rankscope::agent
