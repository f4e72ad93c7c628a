#include "runtime/ipc/channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace rankscope::ipc {
namespace {

constexpr int kSocketType = SOCK_SEQPACKET | SOCK_CLOEXEC;

bool wait_until_ready(int fd, short event, int timeout_ms) {
  pollfd wanted{.fd = fd, .events = event};
  return TEMP_FAILURE_RETRY(poll(&wanted, 1, timeout_ms)) > 0;
}

sockaddr_un abstract_address(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string hashed = "rankscope-" + std::to_string(std::hash<std::string>{}(name));
  hashed.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t bytes = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) return std::nullopt;
  return peer;
}

Channel if_same_user(os::UniqueFd socket) {
  const auto peer = peer_of(socket.get());
  return peer && peer->uid == geteuid() ? Channel(std::move(socket)) : Channel();
}

// A message's bytes, with room for one descriptor.
struct Packet {
  explicit Packet(std::string& text) : bytes{text.data(), text.size()} {}
  Packet(const Packet&) = delete;

  iovec bytes;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> extra{};
  msghdr header{.msg_iov = &bytes,
                .msg_iovlen = 1,
                .msg_control = extra.data(),
                .msg_controllen = extra.size()};
};

}  // namespace

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, kSocketType, 0, ends.data()) != 0) os::throw_errno("socketpair");
  return {Channel(os::UniqueFd(ends[0])), Channel(os::UniqueFd(ends[1]))};
}

os::UniqueFd Channel::listen(const std::string& name) {
  os::UniqueFd listener(socket(AF_UNIX, kSocketType | SOCK_NONBLOCK, 0));
  const sockaddr_un address = abstract_address(name);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    os::throw_errno("cannot listen for this node's tasks");
  }
  return listener;
}

Channel Channel::accept(int listener) {
  return if_same_user(os::UniqueFd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)));
}

Channel Channel::connect(const std::string& name) {
  os::UniqueFd end(socket(AF_UNIX, kSocketType, 0));
  const sockaddr_un address = abstract_address(name);
  if (::connect(end.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return {};
  }
  return if_same_user(std::move(end));
}

int Channel::maker() const { return peer_of(fd()).value_or(ucred()).pid; }

bool Channel::send(const Fields& fields, int descriptor, int timeout_ms) const {
  return forward(fields.encode(), descriptor, timeout_ms);
}

void Channel::make_room_for(int messages) const {
  constexpr int kBytesPerMessage = 1024;  // mostly the kernel's own
  const int bytes = (256 + messages) * kBytesPerMessage;
  setsockopt(fd(), SOL_SOCKET, geteuid() == 0 ? SO_SNDBUFFORCE : SO_SNDBUF, &bytes, sizeof(bytes));
}

bool Channel::forward(std::string text, int descriptor, int timeout_ms) const {
  Packet packet(text);
  if (descriptor < 0) {
    packet.header.msg_controllen = 0;
  } else {
    cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  }
  while (sendmsg(fd(), &packet.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    if (errno != EAGAIN || timeout_ms == 0 || !wait_until_ready(fd(), POLLOUT, timeout_ms)) {
      return false;
    }
  }
  return true;
}

std::optional<Received> Channel::peek(int timeout_ms) { return take(timeout_ms, MSG_PEEK); }

std::optional<Received> Channel::take(int timeout_ms, int flags) {
  if (!is_open() || !wait_until_ready(fd(), POLLIN, timeout_ms)) return std::nullopt;
  const auto length = [this] {
    return recv(fd(), nullptr, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
  };
  ssize_t bytes = length();
  // A peer that left messages unread shows as a reset, once, before what it had sent.
  if (bytes < 0 && errno == ECONNRESET) bytes = length();
  if (bytes <= 0) {
    peer_is_gone_ = bytes == 0 || errno != EAGAIN;
    return std::nullopt;
  }
  std::string text(bytes, '\0');
  Packet packet(text);
  if (recvmsg(fd(), &packet.header, flags | MSG_CMSG_CLOEXEC | MSG_DONTWAIT) < 0)
    return std::nullopt;
  Received received{Fields::decode(text)};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header); rights != nullptr) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
    received.descriptor.reset(descriptor);
  }
  return received;
}

}  // namespace rankscope::ipc
