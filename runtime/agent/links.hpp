#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "runtime/agent/agent_config.hpp"
#include "runtime/agent/clock_sync.hpp"
#include "runtime/agent/transport.hpp"

namespace rankscope::agent {

// An agent's ties to its parent and children: meeting, tokens, heartbeats and clocks.
//
// Node N's parent is (N - 1) / kFanOut. Where the launcher does not number the nodes, every node is
// a child of the first.
class Links {
 public:
  static constexpr int kFanOut = 16;
  static constexpr int kParent = -1;

  struct Link {
    Transport::Peer peer = nullptr;
    std::string host;
    int task_count = 0;
    std::int64_t heard_ns = 0;
    bool is_lost = false;
  };

  struct Handlers {
    std::function<void(int from, const ipc::Fields& message)> on_message;
    std::function<void(int lost)> on_loss;
    std::function<void(const spool::ClockBurst& burst)> on_burst;
  };

  Links(Loop& loop, const AgentConfig& config, Handlers handlers);

  // By node index, and kParent. A link exists once the other end has been heard from.
  [[nodiscard]] const std::map<int, Link>& all() const { return links_; }
  [[nodiscard]] std::vector<int> expected_children() const;
  [[nodiscard]] bool has_seen_parents_address() const { return parent_peer_ != nullptr; }
  [[nodiscard]] int refused_messages() const { return refused_messages_; }

  void send(int to, const ipc::Fields& message);
  void send_to_children(const ipc::Fields& message);

  // Measures this node's clock against the parent's, then calls `on_done`.
  void measure_clock(std::function<void()> on_done);

 private:
  void look_for_parent(std::int64_t pause_ns);
  void receive(const ipc::Fields& message, std::int64_t arrival_ns);
  void admit_child(const ipc::Envelope& envelope, const ipc::Hello& hello);
  [[nodiscard]] ipc::Envelope wrap(int to, const ipc::Fields& message) const;
  void ping();
  void take_pong(const ipc::Pong& pong, std::int64_t arrival_ns);
  void check_pulses();
  void lose(int index);

  Loop& loop_;
  const AgentConfig& config_;
  Handlers handlers_;
  Transport transport_;
  std::string own_token_, parent_token_;
  Transport::Peer parent_peer_ = nullptr;
  std::map<int, Link> links_;
  int refused_messages_ = 0;

  ClockSync clock_sync_;
  std::optional<spool::ClockBurst> latest_burst_;
  std::int64_t checked_ns_ = 0;
  std::int64_t ping_sent_ns_ = 0;  // 0 between bursts
  std::function<void()> on_measured_;
};

}  // namespace rankscope::agent
