#pragma once

#include <optional>
#include <string>
#include <utility>

#include "runtime/ipc/messages.hpp"
#include "runtime/os/file.hpp"

namespace rankscope::ipc {

struct Received {
  Fields fields;
  os::UniqueFd descriptor;
};

// One end of a local socket that carries whole messages. It never raises SIGPIPE.
class Channel {
 public:
  Channel() = default;
  explicit Channel(os::UniqueFd socket) : socket_(std::move(socket)) {}

  static std::pair<Channel, Channel> make_pair();

  // Sockets with a name but no file. Both ends refuse another user's process.
  static os::UniqueFd listen(const std::string& name);
  static Channel accept(int listener);
  static Channel connect(const std::string& name);

  // False if the peer is gone, or has not made room within the time.
  bool send(const Fields& fields, int descriptor = -1, int timeout_ms = 0) const;

  // Nothing when the time passes (-1 is for ever) or the peer is gone; is_open() tells which.
  std::optional<Received> receive(int timeout_ms);

  [[nodiscard]] bool is_open() const { return socket_ && !peer_is_gone_; }
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  os::UniqueFd socket_;
  bool peer_is_gone_ = false;
};

}  // namespace rankscope::ipc
