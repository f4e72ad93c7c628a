// These are the rules of "How waits are charged" in share/docs/reports.md, and must agree with the
// replay's.
#include "runtime/tally/track_calls.hpp"

#include <algorithm>

namespace rankscope::tally {
namespace {

constexpr std::size_t kMostEarlyNotices = 4096, kMostBatches = 256;

void keep_later(Release& kept, const Release& other) {
  // Of a peer that both sends and receives, the send is the one to name.
  if (other.time_ns > kept.time_ns ||
      (other.time_ns == kept.time_ns && other.kind == WaitKind::kLateSender)) {
    kept = other;
  }
}

}  // namespace

std::uint32_t TrackCalls::add_member() {
  ++filling_.open;
  return first_batch_ + batches_.size();
}

void TrackCalls::notify(Notice::How how, std::int64_t at_ns, const Release& release) {
  notices_.push_back({how, at_ns, release});
}

void TrackCalls::close(const Member& member, const Outcome& outcome) {
  using How = Notice::How;
  using Part = Member::Part;
  rank_ = member.rank;
  // For a batch that has been forgotten, this wraps round to a large number.
  const std::uint32_t age = member.batch - first_batch_;
  if (age <= batches_.size()) --(age == batches_.size() ? filling_ : batches_[age]).open;
  if (outcome.is_in_doubt && member.end_ns > from_ns_) ++missed_;
  if (member.part == Part::kReceive) return close_receive(member, outcome.root_ns);

  const auto depend = [&](const Release& release, bool is_needed) {
    if (release.time_ns <= member.start_ns || release.rank == rank_) return;
    if (member.leaves_request) {
      notify(is_needed ? How::kRequested : How::kPosted, release.time_ns, release);
    } else {
      notify(is_needed ? How::kNeeded : How::kLikely, member.end_ns, release);
    }
  };
  if (member.part == Part::kNeedsRoot) depend({outcome.root_ns, member.peer}, true);
  const bool sends = member.part == Part::kSend || member.part == Part::kKernelSend;
  const WaitKind kind = sends                                 ? WaitKind::kLateReceiver
                        : member.part == Part::kKernelReceive ? WaitKind::kLateSender
                                                              : WaitKind::kLateArrival;
  depend({outcome.last_ns, outcome.last_rank, kind}, member.needs_last());
}

void TrackCalls::close_receive(const Member& member, std::int64_t sent_ns) {
  const Release sent{sent_ns, member.peer, WaitKind::kLateSender};
  if (member.leaves_request || sent_ns > member.start_ns)
    notify(Notice::How::kReceived, member.end_ns, sent);
  if (member.may_be_probed && sent_ns <= member.start_ns)
    notify(Notice::How::kProbed, sent_ns, sent);
}

// True for what is no call of its own. Polls that found nothing become part of the one that did.
bool TrackCalls::joins_streak(Call& call) {
  if (call.has(Call::kIsRange)) {
    if (call.start_ns >= streak_.end_ns) streak_ = {};
    return true;
  }
  if (!call.has(Call::kPolls) || call.start_ns - streak_.end_ns > kLongestPollGapNs)
    streak_ = {call.start_ns};
  if (!call.has(Call::kPolls)) return false;
  streak_.end_ns = call.end_ns;
  streak_.inside_ns += call.inside_ns;
  streak_.polls += call.polls;
  if (call.has(Call::kFoundNothing)) return true;
  const Streak whole = std::exchange(streak_, {});
  const std::int64_t span_ns = call.end_ns - whole.start_ns;
  call.start_ns = whole.start_ns;
  const bool spins = is_spinning(static_cast<double>(span_ns), whole.inside_ns, whole.polls);
  call.inside_ns = spins ? span_ns : whole.inside_ns;
  // Only the whole run's CPU time can tell whether it slept, or spun and lost its CPU.
  const std::int64_t between_ns = span_ns - call.inside_ns;
  if (may_be_sleeping(between_ns, whole.polls) || between_ns <= whole.polls * kSpinningGapNs)
    call.traits |= Call::kMayHaveIdled;
  return false;
}

void TrackCalls::end_batch() {
  std::vector<Call>& calls = filling_.calls;
  std::ranges::stable_sort(calls, {}, &Call::end_ns);
  std::size_t kept = 0;
  for (Call& call : calls) {
    if (!joins_streak(call)) calls[kept++] = call;
  }
  calls.resize(kept);
  if (kept < calls.capacity() / 2) calls.shrink_to_fit();
  held_calls_ += kept;
  filling_.earlier_end_ns = latest_ns_;
  if (kept > 0) latest_ns_ = std::max(latest_ns_, calls.back().end_ns);
  batches_.push_back(std::exchange(filling_, {}));
}

Call* TrackCalls::call_at(std::int64_t time_ns) {
  for (auto batch = batches_.rbegin(); batch != batches_.rend(); ++batch) {
    const auto call = std::ranges::lower_bound(batch->calls, time_ns, {}, &Call::end_ns);
    if (call != batch->calls.end() && call->start_ns < time_ns) return &*call;
    if (time_ns > batch->earlier_end_ns) break;
  }
  return nullptr;
}

void TrackCalls::apply(const Notice& notice, Call& call) {
  using How = Notice::How;
  const Release& release = notice.release;
  const bool is_probed = notice.how == How::kProbed && call.has(Call::kProbes) &&
                         (call.peer < 0 || call.peer == release.rank);
  if (notice.how == How::kReceived) call.traits |= Call::kHasReceived;
  if (notice.how == How::kNeeded || notice.how == How::kReceived || is_probed)
    return keep_later(call.needed, release);
  const bool is_sure = notice.how == How::kRequested;
  const bool fits = notice.how == How::kLikely || (is_sure && call.has(Call::kCompletes)) ||
                    (notice.how == How::kPosted && call.has(Call::kTransfers));
  if (!fits || release.time_ns <= call.likely.time_ns) return;
  call.likely = release;
  call.traits = is_sure ? call.traits | Call::kLikelyIsSure : call.traits & ~Call::kLikelyIsSure;
}

void TrackCalls::deliver_notices() {
  std::erase_if(notices_, [&](const Notice& notice) {
    if (notice.at_ns > latest_ns_) return false;  // Its call is still to come.
    if (Call* call = call_at(notice.at_ns)) {
      apply(notice, *call);
    } else if (notice.at_ns > from_ns_ && notice.at_ns <= forgotten_ns_ &&
               notice.how != Notice::How::kProbed) {
      ++missed_;
    }
    return true;
  });
  // A thread that no longer blocks has no use for them, and one that does needs only the latest.
  if (notices_.size() > kMostEarlyNotices)
    notices_.erase(notices_.begin(), notices_.end() - kMostEarlyNotices);
}

void TrackCalls::settle(std::size_t most_calls, Sums& sums) {
  const bool is_idle = filling_.is_empty();
  if (!is_idle) end_batch();
  deliver_notices();
  if (is_idle) notices_.shrink_to_fit();

  while (!batches_.empty()) {
    const std::vector<Call>& calls = batches_.front().calls;
    // The newest calls may still be joined by receives that were held back, or that follow a probe.
    const bool is_fresh =
        batches_.size() == 1 && (!is_idle || (!calls.empty() && calls.back().has(Call::kProbes)));
    const bool fits = held_calls_ <= most_calls && batches_.size() <= kMostBatches;
    if (fits && (is_fresh || batches_.front().open > 0)) return;
    for (const Call& call : calls) add_wait(call, sums);
    if (!calls.empty()) forgotten_ns_ = calls.back().end_ns;
    held_calls_ -= calls.size();
    batches_.pop_front();
    ++first_batch_;
  }
}

void TrackCalls::add_wait(const Call& call, Sums& sums) const {
  Release release = call.needed;
  const std::int64_t ready_ns = std::max(call.start_ns, release.time_ns);
  const std::int64_t explained_ns = call.likely.time_ns - ready_ns;
  if (explained_ns > 0 && !(call.has(Call::kCompletesOne) && call.has(Call::kHasReceived)) &&
      (call.has(Call::kLikelyIsSure) || 2 * explained_ns > call.end_ns - ready_ns)) {
    release = call.likely;
  }
  const std::int64_t start_ns = std::max(call.start_ns, from_ns_);
  const std::int64_t span_ns = std::min(release.time_ns, call.end_ns) - start_ns;
  if (span_ns <= 0 || release.rank == rank_) return;
  const std::int64_t wait_ns = std::min(span_ns, call.inside_ns);
  sums.add({track_, call.name, release.rank, release.kind},
           {1, wait_ns, wait_ns, start_ns, call.has(Call::kMayHaveIdled) ? span_ns - wait_ns : 0});
}

void TrackCalls::add_held(Sums& sums) const {
  for (const Batch& batch : batches_) {
    for (const Call& call : batch.calls) add_wait(call, sums);
  }
}

}  // namespace rankscope::tally
