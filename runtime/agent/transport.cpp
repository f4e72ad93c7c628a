#include "runtime/agent/transport.hpp"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

constexpr unsigned kMessageId = 1;

void check(ucs_status_t status, const std::string& what) {
  if (status != UCS_OK)
    throw std::runtime_error("UCX cannot " + what + ": " + ucs_status_string(status));
}

ucp_worker_h make_worker(const std::string& interface) {
  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config), "read its settings");
  // TCP exists everywhere, can sleep, and takes nothing from the application's own fabric.
  if (std::getenv("UCX_TLS") == nullptr) ucp_config_modify(config, "TLS", "tcp");
  if (!interface.empty()) ucp_config_modify(config, "NET_DEVICES", interface.c_str());
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                              .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  const ucs_status_t started = ucp_init(&features, config, &context);
  ucp_config_release(config);
  check(started, "start");

  const ucp_worker_params_t mode{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                 .thread_mode = UCS_THREAD_MODE_SINGLE};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context, &mode, &worker), "make a worker");
  return worker;
}

}  // namespace

Transport::Transport(Loop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {
  loop.before_sleeping([this] {
    return !progress() && std::ranges::all_of(workers_, [](const Worker& worker) {
      return ucp_worker_arm(worker.handle) == UCS_OK;
    });
  });
}

Transport::Worker& Transport::worker_on(const std::string& interface) {
  if (const auto known = std::ranges::find(workers_, interface, &Worker::interface);
      known != workers_.end())
    return *known;
  std::list<Worker> made{{this, interface, "", make_worker(interface)}};
  Worker& worker = made.front();
  const ucp_am_handler_param_t handler{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = kMessageId,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb =
          [](void* self, const void* /*header*/, std::size_t /*header_bytes*/, void* data,
             std::size_t bytes, const ucp_am_recv_param_t* how) {
            const std::int64_t now_ns = wire::clock_ns();
            if ((how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {  // ours are all eager
              const auto& receiver = *static_cast<Worker*>(self);
              receiver.owner->arrivals_.push_back(
                  {ipc::Fields::decode({static_cast<const char*>(data), bytes}), now_ns,
                   receiver.interface});
            }
            return UCS_OK;
          },
      .arg = &worker};
  check(ucp_worker_set_am_recv_handler(worker.handle, &handler), "receive messages");

  ucp_address_t* address = nullptr;
  std::size_t bytes = 0;
  check(ucp_worker_get_address(worker.handle, &address, &bytes), "give its address");
  worker.address.assign(reinterpret_cast<const char*>(address), bytes);
  ucp_worker_release_address(worker.handle, address);

  int fd = -1;
  check(ucp_worker_get_efd(worker.handle, &fd), "sleep");
  loop_.watch(fd, [this] { progress(); });
  workers_.splice(workers_.end(), made);
  return worker;
}

// Handlers run outside UCX's own callbacks. Gives whether any did.
bool Transport::progress() {
  for (const Worker& worker : workers_) {
    while (arrivals_.empty() && ucp_worker_progress(worker.handle) != 0) {
    }
  }
  const bool has_news = !arrivals_.empty() || !failures_.empty();
  for (const Arrival& arrival : std::exchange(arrivals_, {})) handlers_.on_message(arrival);
  for (ucp_ep_h endpoint : std::exchange(failures_, {})) handlers_.on_failure(endpoint);
  return has_news;
}

std::optional<Transport::Peer> Transport::connect(const std::string& interface,
                                                  const std::string& address) {
  const ucp_ep_params_t parameters{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(address.data()),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {[](void* self, ucp_ep_h endpoint, ucs_status_t /*cause*/) {
                        static_cast<Transport*>(self)->failures_.push_back(endpoint);
                      },
                      this}};
  Peer peer{.interface = interface};
  if (address.empty() ||
      ucp_ep_create(worker_on(interface).handle, &parameters, &peer.endpoint) != UCS_OK)
    return std::nullopt;
  return peer;
}

void Transport::send(const Peer& peer, const ipc::Fields& message) {
  auto bytes = std::make_unique<std::string>(message.encode());
  ucp_request_param_t how{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                          UCP_OP_ATTR_FIELD_FLAGS,
                          .flags = UCP_AM_SEND_FLAG_EAGER,
                          .user_data = bytes.get()};
  how.cb.send = [](void* request, ucs_status_t /*status*/, void* sent) {
    const std::unique_ptr<std::string> done(static_cast<std::string*>(sent));
    unsent_bytes_ -= done->size();
    ucp_request_free(request);
  };
  const ucs_status_ptr_t request =
      ucp_am_send_nbx(peer.endpoint, kMessageId, nullptr, 0, bytes->data(), bytes->size(), &how);
  if (UCS_PTR_IS_PTR(request)) unsent_bytes_ += bytes.release()->size();
}

}  // namespace rankscope::agent
