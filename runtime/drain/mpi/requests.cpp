#include "runtime/drain/mpi/requests.hpp"

#include <algorithm>
#include <vector>

namespace rankscope::drain::mpi {
namespace {

using spool::Event;
using spool::MessageRole;
using State = Request::State;

constexpr std::size_t kAlwaysAllowed = 1024;
constexpr std::size_t kMaxPending = 1024;

bool could_match(const Event& pattern, const Event& message) {
  return (pattern.peer == kAny || pattern.peer == message.peer) &&
         (pattern.tag == kAny || pattern.tag == message.tag);
}

bool waits_for_wildcard(const Comm& comm, const Request& request) {
  for (const Request* wildcard : comm.wildcards) {
    if (wildcard->order > request.order) break;
    if (could_match(wildcard->event, request.event)) return true;
  }
  return false;
}

inline void enqueue(Channel& channel, Request& request) {
  Request** place = &channel.first;
  if (channel.first != nullptr && channel.last->order < request.order) place = &channel.last->next;
  while (*place != nullptr && (*place)->order < request.order) place = &(*place)->next;
  if (*place == nullptr) channel.last = &request;
  request.next = std::exchange(*place, &request);
  request.channel = &channel;
}

// A request takes the place of the probe that it continues.
void continue_as(Event& held, const Event& call) {
  held.start_ns = call.start_ns;
  held.duration_ns = call.duration_ns;
  held.track = call.track;
  held.name = call.name;
  held.phase = call.phase;
  held.flags = call.flags;
  held.detail = call.detail;
}

}  // namespace

inline Request& Requests::allocate(const Event& event, State state) {
  if (free_ == nullptr) [[unlikely]] {
    make_room();
  }
  Request& request = *free_;
  free_ = request.next;
  request.event = event;
  request.series = {};
  request.channel = nullptr;
  request.order = next_order_++;
  request.state = state;
  request.cancel_requested = false;
  return request;
}

inline Request& Requests::allocate(const Route& route, const spool::Occurrence& it, State state) {
  Request& request = allocate(route.series.common, state);
  request.event.start_ns = it.start_ns;
  request.event.duration_ns = it.duration_ns;
  request.event.bytes = it.bytes;
  if (request.comm.get() != route.comm) [[unlikely]] {
    change_comm(request, route);
  }
  return request;
}

void Requests::change_comm(Request& request, const Route& route) {
  request.comm = route.comm != nullptr ? route.comm->shared_from_this() : nullptr;
}

// The request keeps its communicator: the next one most likely has the same.
inline void Requests::recycle(Request& request) {
  request.state = State::kFree;
  request.next = free_;
  free_ = &request;
}

void Requests::make_room() {
  constexpr std::size_t kHandleBytes = 96;
  if (pool_.size() < kAlwaysAllowed || allowance_.take(sizeof(Request) + kHandleBytes)) {
    return recycle(pool_.emplace_back());
  }
  // Programs that never wait for their sends are common, and forgetting those costs no event.
  std::size_t freed = 0;
  for (auto& [handle, newest] : newest_) {
    for (Request** link = &newest; *link != nullptr;) {
      if ((*link)->state == State::kWatched) {
        recycle(*std::exchange(*link, (*link)->older));
        ++freed;
      } else {
        link = &(*link)->older;
      }
    }
  }
  if (freed < pool_.size() / 4) abandon_open_receives();
  process_.note("mpi-request-cap",
                "too many MPI requests were open at once: some are missing from the pending "
                "requests and the matched messages");
}

inline Request*& Requests::newest(std::uint64_t handle) {
  Recent& recent = recent_[(handle * 0x9e3779b97f4a7c15) >> (64 - kRecentBits)];
  if (recent.entry == nullptr || recent.handle != handle) [[unlikely]] {
    recent = {handle, &add_handle(handle)};
  }
  return *recent.entry;
}

Request*& Requests::add_handle(std::uint64_t handle) {
  if (newest_.size() > 2 * pool_.size() + kAlwaysAllowed) {
    std::erase_if(newest_, [](const auto& entry) { return entry.second == nullptr; });
    recent_ = {};
  }
  return newest_[handle];
}

inline void Requests::link(Request& request, Handle handle) {
  request.posted_ticks = handle.ticks;
  request.older = std::exchange(newest(handle.value), &request);
}

inline Request** Requests::find(Handle handle) {
  Request** link = &newest(handle.value);
  while (*link != nullptr && (*link)->posted_ticks > handle.ticks) link = &(*link)->older;
  return *link != nullptr ? link : nullptr;
}

inline Request* Requests::take(Handle handle) {
  Request** link = find(handle);
  return link != nullptr ? std::exchange(*link, (*link)->older) : nullptr;
}

void Requests::note_unmatched() {
  if (std::exchange(noted_unmatched_, true)) return;
  if (process_.has_gap()) {
    return process_.note("mpi-after-loss",
                         "the messages and collectives after the lost events are not matched");
  }
  process_.note("mpi-channel-cap",
                "too many different peers and tags were used: some messages are not matched");
}

void Requests::hold(const Event& event, Comm& comm, Channel& channel) {
  enqueue(channel, allocate(event, State::kMatched));
  release(comm, channel);
}

void Requests::find_channel(Route& route, wire::mpi::Kind kind) {
  Event& common = route.series.common;
  const bool sends = kind == wire::mpi::kSend && common.peer >= 0;
  route.channel = sends || kind == wire::mpi::kReceive ? channel_of(common, route.comm) : nullptr;
  if (sends || route.channel != nullptr)
    common.role = sends ? MessageRole::kSend : MessageRole::kReceive;
}

void Requests::post(const Route& route, const spool::Occurrence& it, Handle handle) {
  if (route.series.common.role == MessageRole::kSend) {
    send(route, it);
  } else {
    process_.emit<spool::Numbering::kCollective>(route.series, it);
  }
  watch(route, it, handle);
}

void Requests::post_receive(const Route& route, const spool::Occurrence& it, Handle handle) {
  if (route.channel == nullptr) [[unlikely]] {
    return post_unusual_receive(route, spool::Occurrence(it), handle);
  }
  Request& request = allocate(route, it, State::kOpen);
  request.event.role = MessageRole::kNeither;  // until it has completed
  request.is_wildcard = false;
  request.series = SeriesRef(route.series);
  enqueue(*route.channel, request);
  link(request, handle);
}

void Requests::post_unusual_receive(const Route& route, const spool::Occurrence& it,
                                    Handle handle) {
  const Event& common = route.series.common;
  if (route.comm == nullptr || (common.peer < 0 && common.peer != kAny)) {
    if ((common.flags & spool::kMessageOnly) == 0) process_.emit(it.of(common));
    return watch(route, it, handle);
  }
  Request& request = allocate(route, it, State::kOpen);
  request.is_wildcard = common.peer == kAny || common.tag == kAny;
  if (request.is_wildcard) route.comm->wildcards.push_back(&request);
  link(request, handle);
}

void Requests::post_probed(const Event& event, Comm* comm, Handle message) {
  Route once{{{event}}, comm};  // Its series has no id, so nothing will refer to it.
  find_channel(once, wire::mpi::kReceive);
  post_receive(once, {event.start_ns, event.duration_ns, event.bytes}, message);
}

void Requests::receive_matched(const Event& event, Handle message) {
  post_matched(event, message, message);
  complete({message.value, kNone, kNone, kNone}, message.ticks, event.start_ns + event.duration_ns);
}

void Requests::post_matched(const Event& event, Handle message, Handle handle) {
  Request* request = take(message);
  if (request == nullptr) return process_.emit(event);
  continue_as(request->event, event);
  request->series = {};
  if (request->state == State::kWatched) process_.emit(request->event);
  link(*request, handle);
}

inline void Requests::watch(const Route& route, const spool::Occurrence& it, Handle handle) {
  if (route.series.common.peer != kProcNull) link(allocate(route, it, State::kWatched), handle);
}

void Requests::complete(wire::mpi::Completion completion, std::uint64_t start_ticks,
                        std::int64_t end_ns) {
  Request* request = take({completion.request, start_ticks});
  if (request == nullptr) return;
  const auto unusual = [&] {
    complete_unusual(*request, {0, completion.bytes, completion.source, completion.tag}, end_ns);
  };
  if (request->cancel_requested) [[unlikely]] {
    return unusual();
  }
  if (request->state == State::kWatched) return recycle(*request);
  // Mostly nothing else is open that a receive could wait for, or that waits for it.
  const Series* series = request->series.get();
  Channel* const channel = request->channel;
  if (series == nullptr || channel->first != request || request->next != nullptr ||
      !request->comm->wildcards.empty()) [[unlikely]] {
    return unusual();
  }
  channel->first = nullptr;
  recycle(*request);
  const Event& posted = request->event;
  process_.emit<spool::Numbering::kReceive>(
      *series,
      {posted.start_ns, posted.duration_ns, completion.bytes >= 0 ? completion.bytes : posted.bytes,
       channel->received++, end_ns});
}

void Requests::complete_unusual(Request& request, wire::mpi::Completion completion,
                                std::int64_t end_ns) {
  Event& event = request.event;
  const bool was_cancelled =
      request.cancel_requested && completion.bytes == wire::mpi::Completion::kCancelled;
  if (request.state == State::kWatched) {
    if (was_cancelled && event.role == MessageRole::kSend) {
      if (Channel* channel = channel_of(event, request.comm.get())) --channel->sent;
    }
    return recycle(request);
  }
  if (was_cancelled) return settle(request, State::kVoid);

  Comm& comm = *request.comm;
  if (request.is_wildcard) {
    if (event.peer == kAny) event.peer = comm.peer(std::max(completion.source, kNone));
    if (event.tag == kAny) event.tag = std::max(completion.tag, kNone);
    if (Channel* channel = channel_of(event, &comm)) enqueue(*channel, request);
  }
  if (completion.bytes >= 0) event.bytes = completion.bytes;
  event.received_ns = end_ns;
  if (request.channel != nullptr) event.role = MessageRole::kReceive;
  settle(request, State::kMatched);
}

// Ends an open receive, and emits whatever was waiting for that.
void Requests::settle(Request& request, State state) {
  Comm& comm = *request.comm;
  request.state = state;
  const bool was_wildcard = request.is_wildcard;
  if (was_wildcard) comm.wildcards.erase(std::ranges::find(comm.wildcards, &request));
  if (request.channel != nullptr) {
    release(comm, *request.channel);
  } else {
    process_.emit(request.event);
    recycle(request);
  }
  if (!was_wildcard) return;
  for (Channel* channel : std::exchange(comm.blocked, {})) {
    channel->is_blocked = false;
    release(comm, *channel);
  }
}

inline void Requests::emit(const Request& request) {
  const Event& event = request.event;
  const Series* series = request.series.get();
  if (series == nullptr || event.role != MessageRole::kReceive) return process_.emit(event);
  process_.emit<spool::Numbering::kReceive>(
      *series,
      {event.start_ns, event.duration_ns, event.bytes, event.message_index, event.received_ns});
}

void Requests::release(Comm& comm, Channel& channel) {
  while (channel.first != nullptr && channel.first->state != State::kOpen) {
    Request& request = *channel.first;
    if (request.state == State::kMatched) {
      if (waits_for_wildcard(comm, request)) {
        if (!std::exchange(channel.is_blocked, true)) comm.blocked.push_back(&channel);
        return;
      }
      request.event.message_index = channel.received++;
    }
    channel.first = request.next;
    emit(request);
    recycle(request);
  }
}

void Requests::cancel(Handle handle) {
  if (Request** link = find(handle)) (*link)->cancel_requested = true;
}

// A receive that is freed or abandoned still takes its message, at a time that nobody learns.
void Requests::free(Handle handle) {
  Request* request = take(handle);
  if (request == nullptr) return;
  if (request->state == State::kWatched) return recycle(*request);
  settle(*request, request->cancel_requested ? State::kVoid : State::kMatched);
}

void Requests::abandon_open_receives() {
  std::vector<Request*> open;
  for (Request& request : pool_) {
    if (request.state == State::kWatched) recycle(request);
    if (request.state == State::kOpen) open.push_back(&request);
  }
  newest_.clear();
  recent_ = {};
  std::ranges::sort(open, {}, &Request::order);
  for (Request* request : open) {
    if (request->is_wildcard && !request->comm->blocked.empty()) {
      process_.note("mpi-wildcard-open",
                    "a receive with a wildcard never completed, so the receives posted after it "
                    "may be matched with earlier sends than their own");
    }
    settle(*request, request->cancel_requested ? State::kVoid : State::kMatched);
  }
}

const Event* Requests::event_of(Handle handle) {
  Request** link = find(handle);
  return link != nullptr ? &(*link)->event : nullptr;
}

void Requests::finish() {
  std::vector<const Request*> open;
  for (const Request& request : pool_) {
    if (request.state == State::kOpen || request.state == State::kWatched) open.push_back(&request);
  }
  std::ranges::sort(open, {}, &Request::order);
  if (open.size() > kMaxPending) {
    open.erase(open.begin(), open.end() - kMaxPending);
    process_.note("mpi-pending-cap",
                  "only the newest 1024 of the MPI requests that were still open are listed");
  }
  for (const Request* request : open) {
    const Event& event = request->event;
    process_.add_pending({.name = event.name,
                          .peer = event.peer,
                          .tag = event.tag,
                          .comm = event.comm,
                          .posted_ns = event.start_ns,
                          .site = event.site()});
  }
  abandon_open_receives();
}

}  // namespace rankscope::drain::mpi
