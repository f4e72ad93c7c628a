#include "runtime/agent/links.hpp"

#include <algorithm>

#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kClockPeriodNs = 30'000'000'000;
constexpr std::size_t kTokenBytes = 16;

std::string address_file(int node) { return "address-" + std::to_string(node); }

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
      transport_(loop,
                 {[this](const auto& message, auto arrival_ns) { receive(message, arrival_ns); },
                  [this](Transport::Peer failed) {
                    for (const auto& [index, link] : links_) {
                      if (link.peer == failed) lose(index);
                    }
                  }}) {
  if (config.is_first() || !expected_children().empty()) {
    own_token_ = os::random_token(kTokenBytes);
    const ipc::PeerAddress address{transport_.address(), own_token_};
    if (!config.rendezvous().post(address_file(config.launch.node_index), address)) {
      os::throw_errno("cannot write in " + config.rendezvous().folder().string());
    }
  }
  if (config.is_first()) {
    latest_burst_.emplace();
    loop.every(kClockPeriodNs, [this] { send_to_children(ipc::MeasureClock()); });
  } else {
    look_for_parent(2'000'000);
  }
  loop.every(config.beat_ns(), [this] { check_pulses(); });
}

std::vector<int> Links::expected_children() const {
  std::vector<int> children;
  const int first = config_.launch.node_index * kFanOut + 1;
  for (int child = first; child < std::min(first + kFanOut, config_.launch.node_count); ++child) {
    children.push_back(child);
  }
  return children;
}

void Links::look_for_parent(std::int64_t pause_ns) {
  const ipc::Launch& launch = config_.launch;
  const int parent = launch.node_count == 0 ? 0 : (launch.node_index - 1) / kFanOut;
  if (const auto address = config_.rendezvous().read(address_file(parent)).as<ipc::PeerAddress>()) {
    parent_token_ = address->token;
    parent_peer_ = transport_.connect(address->address);
  }
  if (parent_peer_ == nullptr) {
    const std::int64_t next_ns = std::min(pause_ns * 3 / 2, config_.beat_ns() / 2);
    return loop_.after(pause_ns, [this, next_ns] { look_for_parent(next_ns); });
  }
  transport_.send(parent_peer_,
                  wrap(kParent, ipc::Hello{transport_.address(), launch.local_task_count}));
}

ipc::Envelope Links::wrap(int to, const ipc::Fields& message) const {
  return {to == kParent ? parent_token_ : own_token_, os::host_name(), config_.launch.node_index,
          message};
}

void Links::send(int to, const ipc::Fields& message) {
  const auto link = links_.find(to);
  if (link == links_.end() || link->second.is_lost) return;
  transport_.send(link->second.peer, wrap(to, message));
}

void Links::send_to_children(const ipc::Fields& message) {
  for (const auto& [index, link] : links_) {
    if (index != kParent) send(index, message);
  }
}

void Links::admit_child(const ipc::Envelope& envelope, const ipc::Hello& hello) {
  if (envelope.from <= 0 || links_.contains(envelope.from)) return;
  const Transport::Peer peer = transport_.connect(hello.address);
  if (peer == nullptr) return;
  links_[envelope.from] = {peer, envelope.host, hello.task_count, wire::clock_ns()};
  // A child can measure its clock only against one that is itself measured.
  send(envelope.from, latest_burst_ ? ipc::Fields(ipc::MeasureClock()) : ipc::Heartbeat());
}

void Links::receive(const ipc::Fields& message, std::int64_t arrival_ns) {
  const auto envelope = message.as<ipc::Envelope>().value_or(ipc::Envelope());
  const ipc::Fields& body = envelope.body;
  int from = envelope.from;
  if (is_same_token(envelope.token, parent_token_)) {
    from = kParent;
    if (!links_.contains(from)) links_[from] = {parent_peer_, envelope.host};
  } else if (!is_same_token(envelope.token, own_token_)) {
    ++refused_messages_;
    return;
  } else if (const auto hello = body.as<ipc::Hello>()) {
    admit_child(envelope, *hello);
  }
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
