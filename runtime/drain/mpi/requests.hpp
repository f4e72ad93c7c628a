// A process's open requests, and the numbering of its messages.
//
// MPI matches the messages of a channel with receives in the order those were posted, which need
// not be the order they complete in. So a receive's event is held until it has completed, and so
// has every earlier receive that could have taken a message of the same channel.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>

#include "runtime/drain/mpi/comms.hpp"
#include "runtime/drain/series_cache.hpp"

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
  SeriesRef series;            // to which the event belongs if it takes a message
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

// What is the same for all calls from one place with one envelope, until a communicator changes.
struct Route {
  Series series;
  Comm* comm = nullptr;
  Channel* channel = nullptr;  // of a send or receive that can be matched and has no wildcard
};

class Requests {
 public:
  explicit Requests(Process& process) : process_(process) {}

  // Finds the channel and the role, for a route whose `comm` and common event are filled in. `kind`
  // says whether its calls send or receive. Any other kind does neither.
  void find_channel(Route& route, wire::mpi::Kind kind);

  // Each of these emits an event, now or later.

  void send(const Route& route, spool::Occurrence it) {
    // Without a number it still counts as traffic. No receive has this one.
    it.message_index = route.channel != nullptr ? route.channel->sent++ : kNone;
    process_.emit<spool::Numbering::kSend>(route.series, it);
  }

  // The route has a channel.
  void receive(const Route& route, spool::Occurrence it) {
    Channel& channel = *route.channel;
    it.received_ns = it.start_ns + it.duration_ns;
    if (channel.first != nullptr || !route.comm->wildcards.empty()) [[unlikely]] {
      return hold(it.of(route.series.common), *route.comm, channel);
    }
    it.message_index = channel.received++;
    process_.emit<spool::Numbering::kReceive>(route.series, it);
  }

  // These two do not block.
  void post(const Route& route, const spool::Occurrence& it, Handle handle);
  void post_receive(const Route& route, const spool::Occurrence& it, Handle handle);

  // A probe has taken a message, which is then as good as a receive that is posted.
  void post_probed(const spool::Event& event, Comm* comm, Handle message);
  void receive_matched(const spool::Event& event, Handle message);
  void post_matched(const spool::Event& event, Handle message, Handle handle);

  void complete(wire::mpi::Completion completion, std::uint64_t start_ticks, std::int64_t end_ns);
  void cancel(Handle handle);
  void free(Handle handle);

  // The event of an open request, or nullptr.
  const spool::Event* event_of(Handle handle);

  // Lists the open requests as pending, and emits every event that is still held.
  void finish();

 private:
  struct Recent {
    std::uint64_t handle;
    Request** entry;  // in newest_
  };
  static constexpr int kRecentBits = 8;

  Request& allocate(const spool::Event& event, Request::State state);
  Request& allocate(const Route& route, const spool::Occurrence& it, Request::State state);
  void recycle(Request& request);
  [[gnu::noinline]] void make_room();
  Request*& newest(std::uint64_t handle);
  [[gnu::noinline]] Request*& add_handle(std::uint64_t handle);
  void link(Request& request, Handle handle);
  Request** find(Handle handle);
  Request* take(Handle handle);

  Channel* channel_of(const spool::Event& event, Comm* comm) {
    if ((event.peer | event.tag | event.comm) < 0) return nullptr;
    Channel* channel = process_.has_gap() ? nullptr : comm->channel(event.peer, event.tag);
    if (channel == nullptr) note_unmatched();
    return channel;
  }
  [[gnu::noinline]] void note_unmatched();
  void watch(const Route& route, const spool::Occurrence& it, Handle handle);
  void emit(const Request& request);
  [[gnu::noinline]] void post_unusual_receive(const Route& route, const spool::Occurrence& it,
                                              Handle handle);
  [[gnu::noinline]] void complete_unusual(Request& request, wire::mpi::Completion completion,
                                          std::int64_t end_ns);
  [[gnu::noinline]] static void change_comm(Request& request, const Route& route);
  [[gnu::noinline]] void hold(const spool::Event& event, Comm& comm, Channel& channel);
  [[gnu::noinline]] void settle(Request& request, Request::State state);
  void release(Comm& comm, Channel& channel);
  void abandon_open_receives();

  Process& process_;
  std::deque<Request> pool_;
  Request* free_ = nullptr;
  std::uint64_t next_order_ = 0;
  // Entries outlive their requests, so that a steady state allocates nothing.
  std::unordered_map<std::uint64_t, Request*> newest_;
  std::array<Recent, 1 << kRecentBits> recent_{};
  Allowance<Request> allowance_;
  bool noted_unmatched_ = false;
};

}  // namespace rankscope::drain::mpi
