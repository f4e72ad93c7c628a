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

  // A message that is already encoded, which the sender need not understand.
  bool forward(std::string text, int descriptor = -1, int timeout_ms = 0) const;
  // Lets that many short messages wait unread. Only root can go past net.core.wmem_max.
  void make_room_for(int messages) const;

  // Nothing when the time passes (-1 is for ever) or the peer is gone; is_open() tells which.
  std::optional<Received> receive(int timeout_ms) { return take(timeout_ms, 0); }
  // The same, but the message stays to be received.
  std::optional<Received> peek(int timeout_ms);

  [[nodiscard]] bool is_open() const { return socket_ && !peer_is_gone_; }
  [[nodiscard]] int maker() const;  // the process that made the pair, or connected
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  std::optional<Received> take(int timeout_ms, int flags);

  os::UniqueFd socket_;
  bool peer_is_gone_ = false;
};

}  // namespace rankscope::ipc
