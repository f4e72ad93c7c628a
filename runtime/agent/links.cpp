#include "runtime/agent/links.hpp"

#include <algorithm>

#include "runtime/os/log.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kClockPeriodNs = 30'000'000'000;

// Takes the same time wherever they differ.
bool is_same_token(const std::string& given, const std::string& known) {
  if (known.empty() || given.size() != known.size()) return false;
  int difference = 0;
  for (std::size_t index = 0; index < known.size(); ++index)
    difference |= given[index] ^ known[index];
  return difference == 0;
}

}  // namespace

Links::Links(Loop& loop, const AgentConfig& config, Handlers handlers)
    : loop_(loop),
      config_(config),
      handlers_(std::move(handlers)),
      transport_(loop, {[this](const Transport::Arrival& arrival) { receive(arrival); },
                        [this](ucp_ep_h failed) {
                          for (const auto& [index, link] : links_) {
                            if (link.peer.endpoint == failed) lose(index);
                          }
                        }}),
      meeting_(loop, config, transport_,
               {handlers_.have_children_come, [this] { return links_.contains(kParent); },
                [this](const auto& parent, const auto& address) { greet_parent(parent, address); },
                handlers_.on_failure}) {
  if (config.is_first() || !expected_children().empty()) meeting_.offer();
  if (config.is_first()) {
    latest_burst_.emplace();
    loop.every(kClockPeriodNs, [this] { send_to_children(ipc::MeasureClock()); });
  } else {
    meeting_.look_for_parent(parent_index());
  }
  loop.every(config.beat_ns(), [this] { check_pulses(); });
}

int Links::parent_index() const {
  return config_.launch.node_count == 0 ? 0 : (config_.launch.node_index - 1) / kFanOut;
}

std::vector<int> Links::expected_children() const {
  std::vector<int> children;
  const int first = config_.launch.node_index * kFanOut + 1;
  for (int child = first; child < std::min(first + kFanOut, config_.launch.node_count); ++child) {
    children.push_back(child);
  }
  return children;
}

std::set<std::string> Links::interfaces() const {
  std::set<std::string> names;
  for (const auto& [index, link] : links_) {
    if (!link.peer.interface.empty()) names.insert(link.peer.interface);
  }
  return names;
}

void Links::send_over(const Link& link, int to, const ipc::Fields& message) const {
  Transport::send(link.peer,
                  ipc::Envelope{to == kParent ? meeting_.parent_token() : meeting_.own_token(),
                                os::host_name(), config_.launch.node_index, link.route, message});
}

void Links::send(int to, const ipc::Fields& message) {
  const auto link = links_.find(to);
  if (link != links_.end() && !link->second.is_lost) send_over(link->second, to, message);
}

void Links::send_to_children(const ipc::Fields& message) {
  for (const auto& [index, link] : links_) {
    if (index != kParent) send(index, message);
  }
}

void Links::greet_parent(const Transport::Peer& parent, const std::string& own_address) {
  const int route = parent_routes_++;
  send_over(routes_[{kParent, route}] = {parent, route}, kParent,
            ipc::Hello{own_address, config_.launch.local_task_count});
}

void Links::answer_child(const ipc::Envelope& envelope, const ipc::Hello& hello,
                         const std::string& interface) {
  if (envelope.from <= 0 || links_.contains(envelope.from)) return;
  if (const auto peer = transport_.connect(interface, hello.address)) {
    const Link link{*peer, envelope.route, envelope.host, hello.task_count};
    send_over(routes_[{envelope.from, envelope.route}] = link, envelope.from, ipc::Heartbeat());
  }
}

// A route becomes the link once it has been shown to work both ways.
void Links::keep_route(int to, const ipc::Envelope& envelope) {
  const auto route = routes_.find({to, envelope.route});
  if (route == routes_.end()) return;
  (links_[to] = route->second).host = envelope.host;
  os::log((to == kParent ? "linked to the parent, " : "linked to a child, ") + envelope.host);
  // A child can measure its clock only against one that is itself measured.
  send(to, to != kParent && latest_burst_ ? ipc::Fields(ipc::MeasureClock()) : ipc::Heartbeat());
}

void Links::receive(const Transport::Arrival& arrival) {
  const auto envelope = arrival.message.as<ipc::Envelope>().value_or(ipc::Envelope());
  const ipc::Fields& body = envelope.body;
  const std::int64_t arrival_ns = arrival.time_ns;
  int from = envelope.from;
  if (is_same_token(envelope.token, meeting_.parent_token())) {
    from = kParent;
  } else if (!is_same_token(envelope.token, meeting_.own_token())) {
    ++refused_messages_;
    return;
  } else if (const auto hello = body.as<ipc::Hello>()) {
    return answer_child(envelope, *hello, arrival.interface);
  }
  if (!links_.contains(from)) keep_route(from, envelope);
  const auto link = links_.find(from);
  if (link == links_.end() || link->second.is_lost) return;
  link->second.heard_ns = arrival_ns;

  if (body.as<ipc::Ping>() && latest_burst_) {
    const std::int64_t offset_ns = latest_burst_->offset_ns;
    send(from,
         ipc::Pong{arrival_ns - offset_ns, wire::clock_ns() - offset_ns, latest_burst_->error_ns});
  } else if (const auto pong = body.as<ipc::Pong>()) {
    take_pong(*pong, arrival_ns);
  } else if (body.as<ipc::MeasureClock>()) {
    // From the top down, so that each node measures against a fresh offset.
    if (ping_sent_ns_ == 0) measure_clock([this] { send_to_children(ipc::MeasureClock()); });
  } else {
    handlers_.on_message(from, body);
  }
}

void Links::measure_clock(std::function<void()> on_done) {
  on_measured_ = std::move(on_done);
  if (ping_sent_ns_ == 0) ping();
}

void Links::ping() {
  ping_sent_ns_ = wire::clock_ns();
  send(kParent, ipc::Ping());
}

void Links::take_pong(const ipc::Pong& pong, std::int64_t arrival_ns) {
  const auto burst = clock_sync_.add(
      {ping_sent_ns_, arrival_ns, pong.received_ns, pong.replied_ns, pong.error_ns});
  if (!burst) return ping();
  ping_sent_ns_ = 0;
  latest_burst_ = burst;
  handlers_.on_burst(*burst);
  std::exchange(on_measured_, {})();
}

// UCX reports a killed peer at once, but not a stopped one or a cut link.
void Links::check_pulses() {
  const std::int64_t now_ns = wire::clock_ns();
  const std::int64_t timeout_ns = config_.settings.peer_timeout_ns;
  // If this agent was suspended, so were the others.
  const bool was_suspended = now_ns - std::exchange(checked_ns_, now_ns) > timeout_ns / 2;
  for (auto& [index, link] : links_) {
    if (was_suspended) link.heard_ns = now_ns;
    if (link.heard_ns < now_ns - timeout_ns) lose(index);
    send(index, ipc::Heartbeat());
  }
}

void Links::lose(int index) {
  if (!std::exchange(links_.at(index).is_lost, true)) handlers_.on_loss(index);
}

}  // namespace rankscope::agent
