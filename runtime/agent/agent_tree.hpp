#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/agent/links.hpp"

namespace rankscope::agent {

struct Member {
  static constexpr const char* kKind = "member";

  int node = 0;
  std::string host;
  int task_count = 0, writer_count = 0;

  static void each_field(auto& self, auto visit) {
    visit("node", self.node);
    visit("host", self.host);
    visit("tasks", self.task_count);
    visit("writers", self.writer_count);
  }
};

// The nodes that take part in the merge, the first node first.
struct Roster {
  std::vector<Member> members;
  std::vector<std::string> absences;  // why each other node, with those below it, does not
};

// What a step's agents do together. Each operation goes up the tree and comes back down, so an
// agent talks only to its parent and children. With one node there is no UCX at all.
class AgentTree {
 public:
  AgentTree(Loop& loop, const AgentConfig& config,
            std::function<void(const spool::ClockBurst&)> on_burst);

  // Once this node's tasks have ended: waits for every node to end or die. Gives nothing if this
  // node has lost the rest, and failure() says how.
  std::optional<Roster> assemble(const Member& self);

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
  [[nodiscard]] int refused_messages() const { return links_ ? links_->refused_messages() : 0; }

 private:
  void receive(int from, const ipc::Fields& message);
  void lose(int index);
  [[nodiscard]] bool all_children_have_met() const;
  bool wait_to_meet(const std::function<bool()>& have_met, std::int64_t grace_ns);
  [[nodiscard]] ipc::Fields subtree_report(const Member& self) const;
  void advance_fence();

  Loop& loop_;
  const AgentConfig& config_;
  std::unique_ptr<Links> links_;
  std::optional<std::string> failure_;
  std::map<int, ipc::Fields> ready_;
  bool has_reported_ = false;
  std::optional<ipc::Fields> start_;
  std::map<int, std::string> fence_data_;  // by child, and this node's under kParent
  std::function<void(const std::string&)> on_fence_;
  std::set<int> gone_;
};

}  // namespace rankscope::agent
