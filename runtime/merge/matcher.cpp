#include "runtime/merge/matcher.hpp"

namespace rankscope::merge {
namespace {

using spool::MessageRole;

constexpr std::size_t kWaitingEnds = 1 << 15;

}  // namespace

bool Matcher::pair(const MessageEnd& send, const MessageEnd& receive) {
  if (send.role != MessageRole::kSend || receive.role != MessageRole::kReceive ||
      send.message() != receive.message()) {
    return false;
  }
  messages_.add({{.source = send.source,
                  .dest = send.dest,
                  .tag = send.tag,
                  .comm = send.comm,
                  .bytes = send.bytes >= 0 ? send.bytes : receive.bytes,
                  .send_ns = send.start_ns,
                  .post_ns = receive.start_ns,
                  .recv_ns = receive.received_ns,
                  .send_track = send.track,
                  .recv_track = receive.track}});
  return true;
}

void Matcher::add(const SortedEvent& row) {
  if (row.peer == kProcNull) return;
  const bool sends = row.role == MessageRole::kSend;
  ++(sends ? sends_ : receives_);
  if (row.peer < 0 || row.rank < 0) return;
  const MessageEnd end{.index = row.message_index,
                       .start_ns = row.start_ns,
                       .received_ns = row.received_ns,
                       .bytes = row.bytes,
                       .dest = sends ? row.peer : row.rank,
                       .source = sends ? row.rank : row.peer,
                       .comm = row.comm,
                       .tag = row.tag,
                       .track = row.track,
                       .role = row.role};
  if (waiting_.empty()) waiting_.resize(kWaitingEnds);
  MessageEnd& other = waiting_[(end.channel_hash() + end.index) % kWaitingEnds];
  if (other.role == MessageRole::kNeither) {
    other = end;
  } else if (sends ? pair(end, other) : pair(other, end)) {
    other.role = MessageRole::kNeither;
  } else {
    unpaired_.add(std::exchange(other, end));
  }
}

void Matcher::flush() {
  for (const MessageEnd& end : std::exchange(waiting_, {})) {
    if (end.role != MessageRole::kNeither) unpaired_.add(end);
  }
}

void Matcher::pair_sorted(WriterGroup& group, const sort::Ordering<MessageEnd>& ends) {
  // A slice's first end may belong with the last of the slice before, on another writer.
  const MessageEnd my_last = ends.size() > 0 ? ends[ends.size() - 1] : MessageEnd{};
  std::vector<MessageEnd> lasts(group.size());
  group.gather_everywhere(&my_last, sizeof my_last, lasts.data());
  MessageEnd previous;
  for (int writer = 0; writer < group.size(); ++writer) {
    if (writer == group.me()) previous = last_sorted_;
    if (lasts[writer].role != MessageRole::kNeither) last_sorted_ = lasts[writer];
  }
  group.attempt([&] {
    for (std::size_t place = 0; place < ends.size(); ++place) {
      pair(place == 0 ? previous : ends[place - 1], ends[place]);
    }
  });
}

}  // namespace rankscope::merge
