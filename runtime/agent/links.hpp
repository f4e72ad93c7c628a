#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "runtime/agent/agent_config.hpp"
#include "runtime/agent/clock_sync.hpp"
#include "runtime/agent/meeting.hpp"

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
    Transport::Peer peer;
    int route = 0;
    std::string host;
    int task_count = 0;
    std::int64_t heard_ns = 0;
    bool is_lost = false;
  };

  struct Handlers {
    std::function<void(int from, const ipc::Fields& message)> on_message;
    std::function<void(int lost)> on_loss;
    std::function<void(const spool::ClockBurst& burst)> on_burst;
    std::function<bool()> have_children_come;
    std::function<void(const std::string& cause)> on_failure;
  };

  Links(Loop& loop, const AgentConfig& config, Handlers handlers);

  // By node index, and kParent. A link exists once the other end has been heard from.
  [[nodiscard]] const std::map<int, Link>& all() const { return links_; }
  [[nodiscard]] std::vector<int> expected_children() const;
  [[nodiscard]] int parent_index() const;
  [[nodiscard]] bool has_seen_parents_address() const { return !meeting_.parent_token().empty(); }
  [[nodiscard]] std::set<std::string> interfaces() const;
  [[nodiscard]] int refused_messages() const { return refused_messages_; }

  void send(int to, const ipc::Fields& message);
  void send_to_children(const ipc::Fields& message);

  // Measures this node's clock against the parent's, then calls `on_done`.
  void measure_clock(std::function<void()> on_done);

 private:
  void receive(const Transport::Arrival& arrival);
  void greet_parent(const Transport::Peer& parent, const std::string& own_address);
  void answer_child(const ipc::Envelope& envelope, const ipc::Hello& hello,
                    const std::string& interface);
  void keep_route(int to, const ipc::Envelope& envelope);
  void send_over(const Link& link, int to, const ipc::Fields& message) const;
  void ping();
  void take_pong(const ipc::Pong& pong, std::int64_t arrival_ns);
  void check_pulses();
  void lose(int index);

  Loop& loop_;
  const AgentConfig& config_;
  Handlers handlers_;
  Transport transport_;
  Meeting meeting_;
  std::map<std::pair<int, int>, Link> routes_;  // by the other end and the route's number
  int parent_routes_ = 0;
  std::map<int, Link> links_;
  int refused_messages_ = 0;

  ClockSync clock_sync_;
  std::optional<spool::ClockBurst> latest_burst_;
  std::int64_t checked_ns_ = 0;
  std::int64_t ping_sent_ns_ = 0;  // 0 between bursts
  std::function<void()> on_measured_;
};

}  // namespace rankscope::agent
