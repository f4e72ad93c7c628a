// A process's open requests, and the numbering of its messages.
//
// MPI matches the messages of a channel with receives in the order those were posted, which need
// not be the order they complete in. So a receive's event is held until it has completed, and so
// has every earlier receive that could have taken a message of the same channel.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>

#include "runtime/drain/mpi/comms.hpp"

namespace rankscope::drain::mpi {

struct Request {
  enum class State : std::uint8_t {
    kFree,
    kWatched,  // its event is out already: it is kept for the list of pending requests
    kOpen,     // a receive
    kMatched,  // a receive that took a message, and waits for its number
    kVoid,     // a receive that took none, and waits to leave its channel
  };

  spool::Event event;
  std::shared_ptr<Comm> comm;  // a receive's, which may be freed before it completes
  Channel* channel = nullptr;
  Request* next = nullptr;   // in its channel, or among the free ones
  Request* older = nullptr;  // with the same handle
  std::uint64_t order = 0;
  std::uint64_t posted_ticks = 0;
  State state = State::kFree;
  bool is_wildcard = false;
  bool cancel_requested = false;
};

// A handle as of the start of the call that was given it. MPI reuses handles at once, so another
// thread's new request may be recorded before the completion of the old one.
struct Handle {
  std::uint64_t value;
  std::uint64_t ticks;
};

class Requests {
 public:
  explicit Requests(Process& process) : process_(process) {}

  // Each of these emits `event`, now or later.
  void send(spool::Event& event, Comm* comm);
  void receive(spool::Event& event, Comm* comm);
  void post_receive(spool::Event& event, Comm* comm, Handle handle);

  // The same for the message that a probe took, and that post_receive() was told of.
  void receive_matched(const spool::Event& event, Handle message);
  void post_matched(const spool::Event& event, Handle message, Handle handle);

  // Remembers any other request, after its event was emitted.
  void watch(const spool::Event& event, Comm* comm, Handle handle);

  void complete(const wire::mpi::Completion& completion, std::uint64_t start_ticks,
                std::int64_t end_ns);
  void cancel(Handle handle);
  void free(Handle handle);

  // The event of an open request, or nullptr.
  const spool::Event* event_of(Handle handle);

  // Lists the open requests as pending, and emits every event that is still held.
  void finish();

 private:
  Request& allocate(const spool::Event& event, Request::State state);
  void recycle(Request& request);
  void make_room();
  void link(Request& request, Handle handle);
  Request** find(Handle handle);
  Request* take(Handle handle);

  Channel* channel_of(const spool::Event& event, Comm* comm);
  void settle(Request& request, Request::State state);
  void release(Comm& comm, Channel& channel);
  void abandon_open_receives();

  Process& process_;
  std::deque<Request> pool_;
  Request* free_ = nullptr;
  std::uint64_t next_order_ = 0;
  // Entries outlive their requests, so that a steady state allocates nothing.
  std::unordered_map<std::uint64_t, Request*> newest_;
  Allowance<Request> allowance_;
  bool noted_channel_cap_ = false;
};

}  // namespace rankscope::drain::mpi
