#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "runtime/agent/links.hpp"

namespace rankscope::agent {

// What a step's agents do together. Each operation goes up the tree and comes back down, so an
// agent talks only to its parent and children. With one node there is no UCX at all.
class AgentTree {
 public:
  struct Handlers {
    std::function<void(const spool::ClockBurst&)> on_burst;
    // Takes the earliest start of any node, on this node's clock.
    std::function<void(std::int64_t)> on_step_start;
    std::function<void(const ipc::Query&, const ipc::Answer&)> on_query;
    std::function<void()> on_progress, on_cancel;
    std::function<void(int link, std::string parcel)> on_parcel;
  };

  AgentTree(Loop& loop, const AgentConfig& config, Handlers handlers);

  // Each of these two reaches this node and all below it.
  void pass_down(const ipc::Query& query);
  void cancel_tasks();
  void report_progress();
  // Sends each over its link, and an empty one to every neighbour that has had none yet. While
  // the network is backed up, they are dropped.
  void send_parcels(const std::vector<std::pair<int, std::string>>& parcels);
  [[nodiscard]] bool hears_parent() const;

  // Once this node's tasks have ended: waits for every node to end or die. Gives nothing if this
  // node has lost the rest, and failure() says how.
  std::optional<ipc::Roster> assemble(const ipc::Member& self);

  // Gives every member's `data`, joined, to `on_done`.
  void fence(std::string data, std::function<void(const std::string&)> on_done);

  // Tells every member that the merge is off.
  void abort(const std::string& cause);
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

  // Stays until the neighbours have heard all that this node had to say.
  void leave();

  [[nodiscard]] bool never_saw_parent() const {
    return links_ && !links_->has_seen_parents_address();
  }
  [[nodiscard]] std::set<std::string> interfaces() const {
    return links_ ? links_->interfaces() : std::set<std::string>();
  }
  [[nodiscard]] int refused_messages() const { return links_ ? links_->refused_messages() : 0; }

 private:
  void receive(int from, const ipc::Fields& message);
  void lose(int index);
  [[nodiscard]] bool all_children_have_met() const;
  bool wait_to_meet(const std::function<bool()>& have_met, std::int64_t grace_ns);
  [[nodiscard]] ipc::Roster subtree_report(const ipc::Member& self) const;
  void advance_start();
  void take_step_start(std::int64_t start_ns);
  void advance_fence();
  void finish_fence(const ipc::Fence& fence);

  Loop& loop_;
  const AgentConfig& config_;
  Handlers handlers_;
  std::unique_ptr<Links> links_;
  std::optional<std::int64_t> offset_ns_;  // from the first node's clock
  std::map<int, std::int64_t> child_starts_;
  bool has_sent_start_ = false;
  std::optional<std::string> failure_;
  std::map<int, ipc::Roster> ready_;
  bool has_reported_ = false;
  std::optional<ipc::Roster> roster_;
  std::map<int, std::string> fence_data_;  // by child, and this node's under kParent
  std::function<void(const std::string&)> on_fence_;
  std::set<int> gone_, told_of_tally_;
  std::deque<std::string> recent_queries_;
};

}  // namespace rankscope::agent
