#include "runtime/drain/pytorch/gloo.hpp"

#include "hdf5io/vocabulary/pytorch.hpp"

namespace rankscope::drain {
namespace {

constexpr std::size_t kMaxOutstanding = 1024, kMaxGroups = 4096;
constexpr std::int64_t kAtOnceNs = 1'000'000;
constexpr std::uint32_t kWaitCall = std::size(kGlooCalls);

// FNV-1a, since nodes must agree on it.
std::uint64_t id_of(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

}  // namespace

int GlooCalls::name(std::uint32_t call, bool is_async) {
  const auto [entry, is_new] = names_.try_emplace({call, is_async});
  if (is_new) {
    entry->second = process_.recording().name(
        spool::make_name("gloo", std::string(call == kWaitCall ? kGlooWait : kGlooCalls[call].key),
                         std::string(is_async ? kGlooAsync : "")));
  }
  return entry->second;
}

int GlooCalls::phase_of(const Track& thread) const {
  return thread.phase() != kNone ? thread.phase() : process_.main_thread().phase();
}

bool GlooCalls::define(const wire::pytorch::GroupRecord& group, std::string_view text) {
  constexpr int kMaxMembers = 1 << 24;
  if (group.rank < 0 || group.rank >= group.size || group.size > kMaxMembers) return false;
  groups_.erase(group.group);
  if (generations_.size() >= kMaxGroups || groups_.size() >= kMaxGroups) {
    process_.recording().note_cap("gloo groups of a process", kMaxGroups);
    return true;
  }
  const std::string key =
      "gloo " + std::string(text) + " " + std::to_string(generations_[std::string(text)]++);
  const int comm = process_.recording().comm(
      id_of(key), "group " + std::string(text.substr(text.find(' ') + 1)), group.size);
  process_.join_comm(comm, group.rank);
  groups_[group.group] = {comm};
  return true;
}

bool GlooCalls::post(const Track& thread, const wire::pytorch::PostRecord& record,
                     std::int64_t time_ns) {
  if (record.header.value >= kWaitCall) return false;
  const std::int64_t start_ns = std::min(process_.to_ns(record.start_ticks), time_ns);
  interrupt(thread, start_ns);
  Posted posted{{.start_ns = start_ns,
                 .duration_ns = time_ns - start_ns,
                 .track = thread.index(),
                 .phase = phase_of(thread)},
                record.header.value,
                record.work,
                backward_.has_value()};
  if (const auto group = groups_.find(record.group); group != groups_.end()) {
    posted.event.comm = group->second.comm;
    if (!process_.has_gap()) posted.event.sequence = group->second.sequence;
    group->second.sequence = (group->second.sequence + 1) % INT32_MAX;
  } else {
    process_.note(
        "mpi-comm-unknown",
        "a gloo group is not known to torch.distributed, so its collectives are not matched");
  }
  callers_[thread.index()].held = posted;
  if (backward_) backward_ = {&thread, time_ns, backward_->is_in_node};
  return true;
}

void GlooCalls::release(Caller& caller) {
  if (!caller.held) return;
  if (outstanding_.size() == kMaxOutstanding) outstanding_.pop_front();
  Posted& posted = outstanding_.emplace_back(*std::exchange(caller.held, std::nullopt));
  posted.event.name = name(posted.call, true);
  process_.emit(posted.event);
}

spool::Event GlooCalls::wait_event(const Track& thread, std::int64_t start_ns) {
  return {.start_ns = start_ns,
          .track = thread.index(),
          .name = name(kWaitCall, false),
          .phase = phase_of(thread)};
}

void GlooCalls::begin_wait(const Track& thread, std::uint64_t work, std::int64_t time_ns) {
  Caller& caller = callers_[thread.index()];
  if (caller.held && caller.held->work == work &&
      time_ns - caller.held->event.start_ns - caller.held->event.duration_ns < kAtOnceNs) {
    caller.wait = std::exchange(caller.held, std::nullopt);
    caller.wait->event.name = name(caller.wait->call, false);
    return;
  }
  interrupt(thread, time_ns);
  caller.wait = {wait_event(thread, time_ns), kWaitCall, work};
}

void GlooCalls::end_wait(const Track& thread, std::int64_t time_ns) {
  std::optional<Posted>& wait = callers_[thread.index()].wait;
  if (!wait) return;
  wait->event.duration_ns = std::max<std::int64_t>(time_ns - wait->event.start_ns, 0);
  process_.emit(wait->event);
  std::erase_if(outstanding_, [&](const Posted& posted) { return posted.work == wait->work; });
  wait.reset();
  if (backward_) backward_->busy_until_ns = time_ns;
}

void GlooCalls::interrupt(const Track& thread, std::int64_t time_ns) {
  const auto caller = callers_.find(thread.index());
  if (caller == callers_.end()) return;
  release(caller->second);
  end_wait(thread, time_ns);  // It was left by an exception.
}

void GlooCalls::note_node(bool begins, std::int64_t time_ns) {
  if (backward_) backward_ = {backward_->poster, time_ns, begins};
}

bool GlooCalls::backward_waits() const {
  return backward_ && backward_->poster != nullptr && !backward_->is_in_node &&
         !callers_.at(backward_->poster->index()).wait &&
         std::ranges::any_of(outstanding_, &Posted::is_of_backward);
}

void GlooCalls::end_backward(std::int64_t time_ns, bool has_failed) {
  if (backward_ && backward_->poster != nullptr) release(callers_[backward_->poster->index()]);
  if (backward_waits()) {
    spool::Event wait = wait_event(*backward_->poster, backward_->busy_until_ns);
    callers_[wait.track].wait = {wait, kWaitCall};
    if (!has_failed) end_wait(*backward_->poster, time_ns);
  }
  if (!has_failed)
    std::erase_if(outstanding_, [](const Posted& posted) { return posted.is_of_backward; });
  backward_.reset();
}

// A pending collective's tag is its number in its group.
void GlooCalls::abandon(spool::Event event, std::int64_t end_ns) {
  process_.add_pending({.name = event.name,
                        .tag = event.sequence,
                        .comm = event.comm,
                        .posted_ns = event.start_ns,
                        .track = event.track});
  if (end_ns == kNone) return;
  event.duration_ns = std::max<std::int64_t>(end_ns - event.start_ns, 0);
  event.flags |= spool::kUnfinished;
  process_.emit(event);
}

void GlooCalls::finish(std::int64_t end_ns) {
  end_backward(end_ns, true);
  bool waits_for_posted = false;
  for (auto& [track, caller] : callers_) {
    release(caller);
    if (!caller.wait) continue;
    abandon(caller.wait->event, end_ns);
    waits_for_posted = waits_for_posted || caller.wait->call == kWaitCall;
  }
  // A group's collectives are carried out in order, so its newest says how far this rank has come.
  std::map<int, spool::Event> newest;
  for (const Posted& posted : outstanding_) newest[posted.event.comm] = posted.event;
  for (const auto& [comm, event] : newest) {
    if (waits_for_posted || !process_.final_usage()) abandon(event, kNone);
  }
}

}  // namespace rankscope::drain
