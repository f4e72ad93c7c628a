#include "runtime/agent/meeting.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

constexpr std::size_t kTokenBytes = 16;
constexpr std::size_t kMaxCalls = 3;

std::string address_file(int node) { return "address-" + std::to_string(node); }

std::int64_t patience_ns(const AgentConfig& config) { return config.settings.peer_timeout_ns / 15; }

}  // namespace

void Meeting::offer() {
  offer_.token = os::random_token(kTokenBytes);
  if (site_chose_network()) return publish({Interface()}, 1);
  loop_.in_background([name = config_.node_name] { return interfaces_by_preference(name); },
                      [this](const std::vector<Interface>& interfaces) { publish(interfaces, 1); });
}

// Adds `count` more of the interfaces to the offer.
void Meeting::publish(std::vector<Interface> interfaces, std::size_t count) {
  std::string failure = "no network interface is up";
  for (; count > 0 && !interfaces.empty(); interfaces.erase(interfaces.begin())) {
    try {
      offer_.contacts.push_back({interfaces[0].ip, transport_.address(interfaces[0].name)});
      --count;
    } catch (const std::exception& error) {
      failure = error.what();
    }
  }
  if (offer_.contacts.empty()) return handlers_.on_failure(failure);
  loop_.in_background(
      [rendezvous = config_.rendezvous(), name = address_file(config_.launch.node_index),
       offer = offer_] { return rendezvous.post(name, offer) ? 0 : errno; },
      [this, interfaces](int error) {
        if (error != 0) {
          return handlers_.on_failure("cannot write in " + config_.rendezvous().folder().string() +
                                      ": " + std::strerror(error));
        }
        loop_.after(patience_ns(config_), [this, interfaces] {
          if (!interfaces.empty() && !handlers_.have_children_come())
            publish(interfaces, interfaces.size());
        });
      });
}

void Meeting::look_for_parent(int parent, std::int64_t pause_ns) {
  if (handlers_.has_parent_answered()) return;
  loop_.in_background(
      [rendezvous = config_.rendezvous(), parent] {
        return rendezvous.read(address_file(parent)).as<ipc::PeerAddress>();
      },
      [this, parent, pause_ns](const std::optional<ipc::PeerAddress>& offer) {
        if (offer && !handlers_.has_parent_answered()) {
          parent_token_ = offer->token;
          for (const ipc::Contact& contact : offer->contacts) call(contact);
        }
        const std::int64_t next_ns = std::min(pause_ns * 3 / 2, config_.beat_ns() / 2);
        loop_.after(pause_ns, [this, parent, next_ns] { look_for_parent(parent, next_ns); });
      });
}

void Meeting::call(const ipc::Contact& contact) {
  std::vector<std::int64_t>& calls_ns = calls_ns_[contact.address];
  const std::int64_t now_ns = wire::clock_ns();
  if (calls_ns.size() == kMaxCalls ||
      (!calls_ns.empty() && now_ns - calls_ns.back() < 2 * patience_ns(config_))) {
    return;
  }
  calls_ns.push_back(now_ns);
  const auto interface =
      site_chose_network() || contact.ip.empty() ? "" : interface_towards(contact.ip);
  if (!interface) return;
  try {
    const std::string& own_address = transport_.address(*interface);
    if (const auto parent = transport_.connect(*interface, contact.address))
      handlers_.on_route(*parent, own_address);
  } catch (const std::exception& error) {
    // Another interface may serve, unless the site left no choice.
    if (interface->empty()) handlers_.on_failure(error.what());
  }
}

}  // namespace rankscope::agent
