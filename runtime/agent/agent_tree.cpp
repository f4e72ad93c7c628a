#include "runtime/agent/agent_tree.hpp"

#include <algorithm>

#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

constexpr int kParent = Links::kParent;
constexpr const char* kWhyAbsent =
    "the plugin may be missing there, the output folder not shared, or UCX unable to connect";

}  // namespace

AgentTree::AgentTree(Loop& loop, const AgentConfig& config,
                     std::function<void(const spool::ClockBurst&)> on_burst)
    : loop_(loop), config_(config) {
  if (!config.has_peers()) return;
  try {
    links_ = std::make_unique<Links>(
        loop, config,
        Links::Handlers{[this](int from, const ipc::Fields& message) { receive(from, message); },
                        [this](int index) { lose(index); }, std::move(on_burst)});
  } catch (const std::exception& error) {
    loop.before_sleeping({});
    failure_ = "the agent on " + os::host_name() + " cannot meet the others: " + error.what();
  }
}

void AgentTree::receive(int from, const ipc::Fields& message) {
  const std::string kind = message.kind();
  if (kind == "ready" && !has_reported_) {
    ready_[from] = message;
  } else if (kind == "ready") {
    links_->send(from, ipc::Fields("abort").add("cause", "a node came too late for the merge"));
  } else if (kind == "start") {
    links_->measure_clock([this, message] { start_ = message; });
  } else if (kind == "fence") {
    fence_data_[from] = message.text("data");
    advance_fence();
  } else if (kind == "fenced") {
    for (const auto& [child, report] : ready_) links_->send(child, message);
    if (on_fence_) std::exchange(on_fence_, {})(message.text("data"));
  } else if (kind == "abort" && (from == kParent || ready_.contains(from))) {
    abort(message.text("cause"));
  } else if (kind == "bye") {
    gone_.insert(from);
    if (from != kParent) links_->send(from, ipc::Fields("bye"));
  }
}

void AgentTree::lose(int index) {
  if (gone_.contains(index)) return;
  const std::string cause = "the agent on " + links_->all().at(index).host + " was lost";
  if (index == kParent || (has_reported_ && ready_.contains(index))) return abort(cause);
  ready_.erase(index);
}

void AgentTree::abort(const std::string& cause) {
  if (failure_) return;
  failure_ = cause;
  if (!links_) return;
  const auto message = ipc::Fields("abort").add("cause", cause);
  links_->send(kParent, message);
  links_->send_to_children(message);
}

bool AgentTree::all_children_have_met() const {
  const step::Launch& launch = config_.launch;
  if (launch.node_count != 0 || !config_.is_first()) {
    return std::ranges::all_of(links_->expected_children(),
                               [this](int child) { return links_->all().contains(child); });
  }
  int tasks = launch.local_task_count;
  for (const auto& [index, link] : links_->all()) tasks += link.task_count;
  return tasks >= launch.task_count;
}

// A node that has not come may only be slow to launch, until srun says that every task has ended.
bool AgentTree::wait_to_meet(const std::function<bool()>& have_met, std::int64_t grace_ns) {
  const auto is_over = [&] { return failure_ || have_met(); };
  const std::int64_t timeout_ns = config_.settings.peer_timeout_ns;
  if (config_.launch.mode != "step") return loop_.run_until(is_over, timeout_ns) && !failure_;
  const std::int64_t deadline_ns = wire::clock_ns() + 2 * timeout_ns;
  for (bool has_told = false; !loop_.run_until(is_over, 250'000'000); has_told = true) {
    if (!has_told) config_.rendezvous().post("waiting");
    if (config_.rendezvous().has("ended") || wire::clock_ns() > deadline_ns) break;
  }
  return loop_.run_until(is_over, grace_ns) && !failure_;
}

ipc::Fields AgentTree::subtree_report(const Member& self) const {
  ipc::Fields report;
  report.add("member", ipc::to_fields(self).encode());
  if (!links_) return report;
  for (const auto& [child, below] : ready_) {
    report.add_all("member", below.all("member")).add_all("absence", below.all("absence"));
  }
  for (const auto& [index, link] : links_->all()) {
    if (index == kParent || ready_.contains(index)) continue;
    report.add("absence", "the agent on " + link.host + " was lost");
  }
  for (const int child : links_->expected_children()) {
    if (links_->all().contains(child)) continue;
    report.add("absence", "no agent came from the step's node number " + std::to_string(child) +
                              ": " + kWhyAbsent);
  }
  if (config_.launch.node_count == 0 && !all_children_have_met()) {
    report.add("absence",
               "no agent came from some of the nodes: the output folder may not be "
               "shared, or UCX unable to connect");
  }
  return report;
}

std::optional<Roster> AgentTree::assemble(const Member& self) {
  const std::int64_t timeout_ns = config_.settings.peer_timeout_ns;
  if (links_) {
    if (!config_.is_first() &&
        !wait_to_meet([this] { return links_->all().contains(kParent); }, timeout_ns / 2)) {
      abort("the agent on " + os::host_name() + " could not meet the others");
    }
    wait_to_meet([this] { return all_children_have_met(); }, timeout_ns / 3);
    loop_.run_until([this] {
      return failure_ || std::ranges::all_of(links_->all(), [this](const auto& entry) {
               return entry.first == kParent || entry.second.is_lost ||
                      ready_.contains(entry.first);
             });
    });
  }
  if (failure_) return std::nullopt;

  has_reported_ = true;
  ipc::Fields report = subtree_report(self);
  if (config_.is_first()) {
    start_ = report.add("kind", "start");
  } else {
    links_->send(kParent, report.add("kind", "ready"));
  }
  loop_.run_until([this] { return start_ || failure_; });
  if (failure_ || !start_) return std::nullopt;

  for (const auto& [child, below] : ready_) links_->send(child, *start_);
  Roster roster{.absences = start_->all("absence")};
  for (const std::string& member : start_->all("member")) {
    roster.members.push_back(
        ipc::from_fields<Member>(ipc::Fields::decode(member).value_or(ipc::Fields())));
  }
  std::ranges::sort(roster.members, {}, &Member::node);
  return roster;
}

void AgentTree::fence(std::string data, std::function<void(const std::string&)> on_done) {
  on_fence_ = std::move(on_done);
  fence_data_[kParent] = std::move(data);
  advance_fence();
}

void AgentTree::advance_fence() {
  if (fence_data_.size() < ready_.size() + 1) return;
  std::string data;
  for (const auto& [from, part] : std::exchange(fence_data_, {})) data += part;
  if (config_.is_first()) return receive(kParent, ipc::Fields("fenced").add("data", data));
  links_->send(kParent, ipc::Fields("fence").add("data", data));
}

void AgentTree::leave() {
  if (!links_) return;
  const auto has_gone = [this](int index) {
    const auto link = links_->all().find(index);
    return link == links_->all().end() || link->second.is_lost || gone_.contains(index);
  };
  loop_.run_until(
      [&] {
        return std::ranges::all_of(ready_,
                                   [&](const auto& child) { return has_gone(child.first); });
      },
      config_.beat_ns());
  links_->send(kParent, ipc::Fields("bye"));
  loop_.run_until([&] { return has_gone(kParent); }, config_.beat_ns());
}

}  // namespace rankscope::agent
