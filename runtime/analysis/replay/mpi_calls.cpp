// What MPI calls wait for: messages, receivers and the other members of collectives.
#include "runtime/analysis/replay/replay.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::int64_t kRoundingNs = 2;
constexpr std::size_t kMaxLetters = std::size_t{1} << 18, kMaxPosts = std::size_t{1} << 20;
constexpr std::size_t kMaxRequests = 256, kMostLettersProbed = 64;

constexpr auto kReceivedLater = [](const auto& a, const auto& b) { return a.recv_ns > b.recv_ns; };

}  // namespace

void Replay::begin_mpi_call(Track& thread, const Event& event) {
  const MpiCall& mpi = profile_.names[event.name].mpi;
  const bool is_startup = mpi.role == "init" || mpi.role == "finalize";
  begin_call(thread, event, is_startup ? Piece::Use::kStartup : Piece::Use::kTransfer);
  for (StepWatch* watch : watches_) watch->call_began(thread.rank, event.name);
  if (mpi.role == "finalize")
    thread.idle_piece = pieces_.find({thread.rank, kNone, kNone, Piece::Use::kStartup});

  Streak& streak = thread.streak;
  if (mpi.role == "poll") {
    const bool has_worked =
        event.start_ns - streak.last_end_ns > kLongestPollGapNs ||
        (thread.range_start_ns > streak.last_start_ns && thread.range_end_ns <= event.start_ns);
    if (streak.calls == 0 || has_worked) streak = {thread.now};
    streak.inside_ns += event.end_ns - event.start_ns;
    streak.calls += std::max(event.calls, 1);
    streak.last_start_ns = event.start_ns;
    streak.last_end_ns = event.end_ns;
    return;
  }
  if (streak.calls > 0) streak = {};
  note_progress(thread, event.start_ns);
  if (is_main(thread) && !is_startup) {
    Standing::keep_longest(ranks_[thread.rank].standing.longest_calls_ns,
                           thread.call.end_ns - event.start_ns);
  }

  if (mpi.role == "send" || mpi.role == "receive" || mpi.role == "wait") return;
  std::vector<Ticket>& tickets = thread.call.tickets;
  meetings_.take(event, tickets);
  if (tickets.empty()) return;
  arrive(thread);
  Meeting& meeting = *tickets.front().meeting;
  if (mpi.role != "init" && scenarios_.empty())
    waits_.count_round(thread.rank, event.name, event.site);
  meeting.last_met_ns = waits_.last_met_ns(meeting.comm);
  if (mpi.leaves_request) {
    if (thread.requests.size() == kMaxRequests) thread.requests.erase(thread.requests.begin());
    thread.requests.push_back(std::move(tickets.front()));
    tickets.clear();
  } else if (++meeting.arrived == meeting.expected &&
             event.start_ns <= meeting.first_end_ns + profile_.clock_error_ns) {
    waits_.note_meeting(meeting.comm, meeting.expected, event.start_ns);
  }
}

void Replay::deliver_before(std::int64_t time_ns) {
  while (true) {
    const MessageRow* message = messages_->front();
    const std::int64_t next_ns = message != nullptr ? due_ns(*message) : time_ns;
    if (!posts_.empty() && posts_.top().post_ns < std::min(next_ns, time_ns)) {
      const Post post = posts_.top();
      posts_.pop();
      add_post(post);
    } else if (next_ns < time_ns) {
      if (listener_->message) listener_->message(*message);
      add_message(*message);
      messages_->pop();
    } else {
      return;
    }
  }
}

void Replay::add_message(const MessageRow& message) {
  if (message.send_track < 0 || message.recv_track < 0) return;
  Track& sender = tracks_[message.send_track];
  Track& receiver = tracks_[message.recv_track];
  if (sender.rank < 0 || receiver.rank < 0 || &sender == &receiver) return;
  const bool is_between_ranks = sender.rank != receiver.rank;
  const std::int64_t met_ns =
      is_between_ranks && scenarios_.empty()
          ? waits_.count_transfer(sender.rank, receiver.rank, message.send_ns)
          : 0;
  if (letters_ < kMaxLetters || receiver.inbox.empty()) {
    ++letters_;
    receiver.inbox.push_back(
        {{moment_of(sender, message.send_ns),
          {WaitKind::kLateSender, sender.rank, kNone, sender.call.phase, message.send_ns, met_ns}},
         message.post_ns,
         message.recv_ns});
    std::ranges::push_heap(receiver.inbox, kReceivedLater);
  }
  if (message.post_ns <= message.send_ns || !is_between_ranks || posts_.size() >= kMaxPosts) return;
  const MpiCall& send = profile_.names[sender.call.name].mpi;
  if ((send.leaves_request || message.post_ns < sender.call.end_ns) && send.function != "Bsend")
    posts_.push({message.post_ns, met_ns, message.send_track, message.recv_track});
}

// A profile says neither which sends an MPI_Wait completes, nor which sends need their receiver.
void Replay::add_post(const Post& post) {
  Track& sender = tracks_[post.send_track];
  Track& receiver = tracks_[post.recv_track];
  const MpiRole role = profile_.names[sender.call.name].mpi.role;
  const bool may_wait = role == "wait" || role == "send" || role == "receive";
  if (sender.streak.calls == 0 && (!may_wait || sender.call.end_ns <= post.post_ns)) return;
  sender.receiver = {moment_of(receiver, post.post_ns),
                     {WaitKind::kLateReceiver, receiver.rank, kNone, receiver.call.phase,
                      post.post_ns, post.last_met_ns}};
}

// True if the call received one.
bool Replay::depend_on_messages(Track& thread, Dependences& dependences) const {
  const Call& call = thread.call;
  std::vector<Letter>& inbox = thread.inbox;
  const MpiRole role = profile_.names[call.name].mpi.role;
  bool has_received = false;
  while (!inbox.empty() && inbox.front().recv_ns <= call.end_ns + kRoundingNs) {
    const Letter& letter = inbox.front();
    if (letter.recv_ns > call.start_ns || role == "poll") {
      dependences.need(letter.moment, letter.release);
      has_received = true;
    }
    std::ranges::pop_heap(inbox, kReceivedLater);
    inbox.pop_back();
  }
  // A probe that finds a message names its source.
  if (role != "probe" && (role != "poll" || call.peer < 0)) return has_received;
  const Letter* found = nullptr;
  for (const Letter& letter : std::span(inbox).first(std::min(inbox.size(), kMostLettersProbed))) {
    if ((letter.release.rank == call.peer || call.peer < 0) && letter.post_ns >= call.start_ns &&
        letter.release.time_ns <= call.end_ns + profile_.clock_error_ns &&
        (found == nullptr || letter.recv_ns < found->recv_ns)) {
      found = &letter;
    }
  }
  if (found != nullptr) dependences.need(found->moment, found->release);
  return found != nullptr;
}

// A non-blocking collective is taken to be completed by the first call that can have done so.
void Replay::depend_on_requests(Track& thread, Dependences& dependences) {
  const Call& call = thread.call;
  const std::string_view function = profile_.names[call.name].mpi.function;
  const bool takes_many = function.ends_with("all") || function.ends_with("some");
  for (auto ticket = thread.requests.begin(); ticket != thread.requests.end();) {
    const Meeting& meeting = *ticket->meeting;
    const bool needs_root = ticket->needs == Ticket::Needs::kRoot && meeting.root >= 0;
    const bool is_possible =
        (needs_root || meeting.members.size() == meeting.expected) &&
        (needs_root ? meeting.members[meeting.root] : meeting.members.back()).start_ns <=
            call.end_ns + profile_.clock_error_ns;
    if (is_possible && (takes_many || call.tickets.empty())) {
      depend_on(*ticket, call, dependences);
      // The Member that `dependences` points to must outlive it.
      thread.call.tickets.push_back(std::move(*ticket));
      ticket = thread.requests.erase(ticket);
      continue;
    }
    // A program may complete its requests in another order.
    if (is_possible)
      depend_on({ticket->meeting, ticket->member, Ticket::Needs::kUnknown}, call, dependences);
    ++ticket;
  }
}

// Between polls a rank may be working, unless it can only be spinning, or has had time to sleep.
bool Replay::is_idle(const Streak& streak, std::int32_t rank, std::int64_t until_ns) const {
  if (until_ns - streak.last_end_ns > kLongestPollGapNs + kEndIsSeenWithinNs) return false;
  const std::int64_t span_ns = streak.last_end_ns - streak.start.time_ns;
  const std::int64_t between_ns = span_ns - streak.inside_ns;
  const double running_ns = span_ns * setting_.roles[rank].running_share;
  if (is_spinning(running_ns, streak.inside_ns, streak.calls)) return true;
  return may_be_sleeping(between_ns, streak.calls) && between_ns / 2 <= ranks_[rank].asleep_ns;
}

void Replay::finish_mpi_call(Track& thread) {
  const Call& call = thread.call;
  const MpiCall& mpi = profile_.names[call.name].mpi;
  const bool is_poll = mpi.role == "poll";
  const bool had_sent =
      std::exchange(thread.has_sent, mpi.role == "send" || (is_poll && thread.has_sent));
  // Polls that share a row found nothing.
  if (mpi.leaves_request || (is_poll && call.calls > 1) ||
      (mpi.role == "send" && thread.receiver.moment.time_ns == kNever)) {
    return spend(thread, call.piece, call.end_ns);
  }
  Dependences dependences;
  for (const Ticket& ticket : call.tickets) depend_on(ticket, call, dependences);
  letters_ -= thread.inbox.size();
  const bool has_received = depend_on_messages(thread, dependences);
  letters_ += thread.inbox.size();
  // These complete one request, so if that was a receive they waited for nothing else.
  const auto is_explained = [&] {
    return has_received && (mpi.function == "Wait" || mpi.function == "Test");
  };
  if ((is_poll || mpi.role == "wait") && !thread.requests.empty() && !is_explained())
    depend_on_requests(thread, dependences);
  Streak& streak = thread.streak;
  const bool is_streak = is_poll && streak.calls > 0;
  const std::int64_t start_ns = is_streak ? streak.start.time_ns : call.start_ns;
  if (Offer& receiver = thread.receiver;
      receiver.moment.time_ns != kNever && receiver.moment.time_ns <= call.end_ns) {
    if (!is_explained()) dependences.suspect(receiver.moment, receiver.release);
    receiver = {};
  }
  dependences.decide(start_ns, call.end_ns);

  const Moment& needed = dependences.needed.moment;
  if (needed.time_ns == kNever) return resume(thread, dependences, thread.now);
  const bool was_idle =
      is_streak && needed.time_ns > start_ns && is_idle(streak, thread.rank, call.end_ns);
  if (mpi.role != "init" && scenarios_.empty())
    charge(thread, dependences, start_ns, is_streak && !was_idle ? streak.inside_ns : call.end_ns);
  if (was_idle) {
    // That time was replayed as work until the last poll showed what it was.
    const std::int64_t between_ns = call.end_ns - start_ns - streak.inside_ns;
    RankState& rank = ranks_[thread.rank];
    rank.standing.polling_ns += is_main(thread) ? between_ns : 0;
    rank.asleep_ns -= may_be_sleeping(between_ns, streak.calls) ? between_ns : 0;
    pieces_[pieces_.find({thread.rank, call.phase})].time_ns -= between_ns;
    resume(thread, dependences, streak.start);
  } else if (setting_.roles[thread.rank].serves && had_sent && has_received) {
    // A server takes whichever message comes first, so the recorded order does not bind it.
    thread.now = needed;
    if (needed.time_ns < call.start_ns) bridge(thread.now, thread.rank, call.start_ns);
    resume(thread, dependences, thread.now);
  } else {
    resume(thread, dependences, thread.now);
  }
  if (!is_streak) return;
  streak = {};
  note_progress(thread, call.start_ns);
}

void Replay::charge(Track& thread, const Dependences& dependences, std::int64_t from_ns,
                    std::int64_t most_ns) {
  const Call& call = thread.call;
  Waits::Release release = dependences.needed.release;
  if (release.rank == thread.rank) return;
  RankState& rank = ranks_[thread.rank];
  const std::int64_t until_ns = std::min(release.time_ns, call.end_ns);
  if (!is_main(thread)) {
    // A thread that listens while its rank goes on is no loss, and threads wait side by side.
    if (release.kind != WaitKind::kLateArrival) {
      const Track& main = tracks_[processes_[thread.process].main];
      from_ns = std::max({from_ns, main.last_start_ns, main.call.end_ns});
    }
    from_ns = std::max(from_ns, rank.waited_until_ns);
  }
  const std::int64_t wait_ns = std::min(until_ns - from_ns, most_ns);
  if (wait_ns <= 0) return;
  rank.waited_until_ns = std::max(rank.waited_until_ns, until_ns);
  Meeting::Member* late = dependences.needed_member;
  if (late == nullptr) std::tie(release.name, release.site) = std::tie(call.name, call.site);
  if (late == nullptr || !std::exchange(late->was_late, true)) waits_.count_late(release);
  waits_.charge(thread.rank, call.name, wait_ns, release);
}

}  // namespace rankscope::analysis
