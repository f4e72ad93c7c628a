#include "runtime/agent/agent_tree.hpp"

#include <algorithm>

#include "runtime/os/log.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

constexpr int kParent = Links::kParent;
constexpr std::size_t kMostUnsentBytes = 16 << 20;
constexpr const char* kWhyAbsent =
    "the plugin may be missing there, the output folder not shared, or UCX unable to connect";

}  // namespace

AgentTree::AgentTree(Loop& loop, const AgentConfig& config, Handlers handlers)
    : loop_(loop), config_(config), handlers_(std::move(handlers)) {
  if (config.is_first()) offset_ns_ = 0;
  // Where the nodes cannot agree in time, this one's start has to do.
  loop.after(config.has_peers() ? config.settings.peer_timeout_ns : 0,
             [this] { handlers_.on_step_start(config_.launch.start_ns); });
  if (!config.has_peers()) return;
  const auto on_burst = [this](const spool::ClockBurst& burst) {
    handlers_.on_burst(burst);
    offset_ns_ = burst.offset_ns;
    advance_start();
  };
  links_ = std::make_unique<Links>(
      loop, config,
      Links::Handlers{
          [this](int from, const ipc::Fields& message) { receive(from, message); },
          [this](int index) { lose(index); }, on_burst, [this] { return all_children_have_met(); },
          [this](const std::string& cause) {
            abort("the agent on " + os::host_name() + " cannot meet the others: " + cause);
          }});
}

void AgentTree::receive(int from, const ipc::Fields& message) {
  const bool comes_down = from == kParent;
  if (const auto start = message.as<ipc::EarliestStart>()) {
    if (comes_down) return take_step_start(start->start_ns);
    child_starts_[from] = start->start_ns;
    advance_start();
  } else if (const auto roster = message.as<ipc::Roster>()) {
    if (comes_down) return links_->measure_clock([this, roster] { roster_ = roster; });
    if (has_reported_) return links_->send(from, ipc::Abort{"a node came too late for the merge"});
    ready_[from] = *roster;
  } else if (const auto fence = message.as<ipc::Fence>()) {
    if (comes_down) return finish_fence(*fence);
    fence_data_[from] = fence->data;
    advance_fence();
  } else if (const auto stop = message.as<ipc::Abort>()) {
    if (comes_down || ready_.contains(from)) abort(stop->cause);
  } else if (const auto query = message.as<ipc::Query>()) {
    if (comes_down) pass_down(*query);
  } else if (message.as<ipc::Progressed>()) {
    handlers_.on_progress();
  } else if (auto parcel = message.as<ipc::TallyParcel>()) {
    handlers_.on_parcel(from, std::move(parcel->packed));
  } else if (message.as<ipc::CancelTasks>()) {
    if (comes_down) cancel_tasks();
  } else if (message.as<ipc::Bye>()) {
    gone_.insert(from);
    if (!comes_down) links_->send(from, ipc::Bye());
  }
}

void AgentTree::pass_down(const ipc::Query& query) {
  constexpr std::size_t kRemembered = 64;
  // A node that was cut off for a moment may have read it for itself.
  if (std::ranges::count(recent_queries_, query.name) > 0) return;
  recent_queries_.push_back(query.name);
  os::log("a query has come");
  if (recent_queries_.size() > kRemembered) recent_queries_.pop_front();
  const int node = config_.launch.node_index;
  ipc::Answer answer{
      node, config_.has_peers() ? config_.launch.node_count : 1, {{node, os::host_name()}}};
  if (links_) {
    links_->send_to_children(query);
    for (const auto& [index, link] : links_->all())
      answer.members.push_back({index == kParent ? links_->parent_index() : index, link.host});
  }
  handlers_.on_query(query, answer);
}

void AgentTree::cancel_tasks() {
  if (links_) links_->send_to_children(ipc::CancelTasks());
  handlers_.on_cancel();
}

void AgentTree::report_progress() {
  if (links_) links_->send(kParent, ipc::Progressed());
}

void AgentTree::send_parcels(const std::vector<std::pair<int, std::string>>& parcels) {
  if (!links_) return;
  for (const auto& [index, link] : links_->all()) {
    if (told_of_tally_.insert(index).second) links_->send(index, ipc::TallyParcel());
  }
  for (const auto& [index, packed] : parcels) {
    if (Transport::unsent_bytes() < kMostUnsentBytes) links_->send(index, ipc::TallyParcel{packed});
  }
}

bool AgentTree::hears_parent() const {
  if (!links_ || !links_->all().contains(kParent)) return false;
  const Links::Link& parent = links_->all().at(kParent);
  return !parent.is_lost && wire::clock_ns() - parent.heard_ns < config_.beat_ns() * 5 / 4;
}

void AgentTree::advance_start() {
  const std::size_t children = links_->all().size() - links_->all().count(kParent);
  if (!offset_ns_ || !all_children_have_met() || child_starts_.size() < children ||
      std::exchange(has_sent_start_, true))
    return;
  std::int64_t start_ns = config_.launch.start_ns - *offset_ns_;
  for (const auto& [child, theirs_ns] : child_starts_) start_ns = std::min(start_ns, theirs_ns);
  if (config_.is_first()) return take_step_start(start_ns);
  links_->send(kParent, ipc::EarliestStart{start_ns});
}

void AgentTree::take_step_start(std::int64_t start_ns) {
  links_->send_to_children(ipc::EarliestStart{start_ns});
  handlers_.on_step_start(start_ns + offset_ns_.value_or(0));
}

void AgentTree::lose(int index) {
  if (gone_.contains(index)) return;
  const std::string cause = "the agent on " + links_->all().at(index).host + " was lost";
  os::log(cause);
  if (index == kParent || (has_reported_ && ready_.contains(index))) return abort(cause);
  ready_.erase(index);
}

void AgentTree::abort(const std::string& cause) {
  if (failure_) return;
  os::log("the parallel merge is given up: " + cause);
  failure_ = cause;
  if (!links_) return;
  const ipc::Abort message{cause};
  links_->send(kParent, message);
  links_->send_to_children(message);
}

bool AgentTree::all_children_have_met() const {
  const ipc::Launch& launch = config_.launch;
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

ipc::Roster AgentTree::subtree_report(const ipc::Member& self) const {
  ipc::Roster report{.members = {self}};
  if (!links_) return report;
  for (const auto& [child, below] : ready_) {
    std::ranges::copy(below.members, std::back_inserter(report.members));
    std::ranges::copy(below.absences, std::back_inserter(report.absences));
  }
  for (const auto& [index, link] : links_->all()) {
    if (index == kParent || ready_.contains(index)) continue;
    report.absences.push_back("the agent on " + link.host + " was lost");
  }
  for (const int child : links_->expected_children()) {
    if (links_->all().contains(child)) continue;
    report.absences.push_back("no agent came from the step's node number " + std::to_string(child) +
                              ": " + kWhyAbsent);
  }
  if (config_.launch.node_count == 0 && !all_children_have_met()) {
    report.absences.push_back(
        "no agent came from some of the nodes: the output folder may not be "
        "shared, or UCX unable to connect");
  }
  return report;
}

std::optional<ipc::Roster> AgentTree::assemble(const ipc::Member& self) {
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
  if (config_.is_first()) {
    roster_ = subtree_report(self);
    std::ranges::sort(roster_->members, {}, &ipc::Member::node);
  } else {
    links_->send(kParent, subtree_report(self));
  }
  loop_.run_until([this] { return roster_ || failure_; });
  if (failure_ || !roster_) return std::nullopt;
  for (const auto& [child, below] : ready_) links_->send(child, *roster_);
  return roster_;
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
  if (config_.is_first()) return finish_fence({data});
  links_->send(kParent, ipc::Fence{data});
}

void AgentTree::finish_fence(const ipc::Fence& fence) {
  for (const auto& [child, report] : ready_) links_->send(child, fence);
  if (on_fence_) std::exchange(on_fence_, {})(fence.data);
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
  links_->send(kParent, ipc::Bye());
  loop_.run_until([&] { return has_gone(kParent); }, config_.beat_ns());
}

}  // namespace rankscope::agent
