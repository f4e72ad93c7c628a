#include "runtime/analysis/replay/meetings.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxOpenMembers = std::size_t{1} << 17, kUsualMembers = 256;
constexpr std::int32_t kInitSequence = -2, kFinalizeSequence = -3;

}  // namespace

Meetings::Meetings(const Profile& profile)
    : profile_(profile), queues_(profile.tracks.size()), most_open_members_(kMaxOpenMembers) {
  flows_.reserve(profile.names.size());
  for (const Name& name : profile.names) flows_.push_back(flow_of(name.text, name.mpi));
}

void Meetings::add_mpi_call(const Event& call) {
  const Flow flow = flows_[call.name];
  if (flow == Flow::kNone || call.unfinished()) return;
  const MpiRole role = profile_.names[call.name].mpi.role;
  const bool is_of_world = role == "init" || role == "finalize";
  if (!is_of_world && (call.comm < 0 || call.sequence < 0)) return;
  const std::int32_t comm =
      is_of_world ? profile_.processes[profile_.tracks[call.track].process].world : call.comm;
  const std::size_t expected =
      comm >= 0 ? profile_.comms[comm].traced_members : profile_.traced_ranks;
  if (expected == 1) return;
  if (open_members_ > most_open_members_) forget_ended(call.start_ns);

  const std::int32_t sequence = !is_of_world     ? call.sequence
                                : role == "init" ? kInitSequence
                                                 : kFinalizeSequence;
  const auto entry = open_.try_emplace(pair_key(comm, sequence)).first;
  std::shared_ptr<Meeting>& meeting = entry->second;
  // In a file that does not tell worlds apart, this is the next launch.
  if (meeting && is_of_world && meeting->last_end_ns + profile_.clock_error_ns < call.start_ns)
    meeting.reset();
  // The same goes for the processes that torchrun starts again.
  if (meeting && profile_.names[call.name].is_gloo() && flow == Flow::kAllToAll &&
      profile_.processes[profile_.tracks[meeting->members[0].track].process].end_ns +
              profile_.clock_error_ns <
          call.start_ns) {
    meeting.reset();
  }

  using Needs = Ticket::Needs;
  const bool is_root = call.peer == call.rank;
  const Needs needs = flow == Flow::kAllToAll || (flow == Flow::kToRoot && is_root) ? Needs::kAll
                      : flow == Flow::kFromRoot && !is_root                         ? Needs::kRoot
                                                            : Needs::kUnknown;
  enter(meeting, call, needs);
  meeting->comm = comm;
  meeting->expected = expected;
  if (flow == Flow::kAllToAll && meeting->members.size() == 2)
    meeting->members.reserve(std::min(expected, kUsualMembers));
  if (is_root) meeting->root = static_cast<std::int32_t>(meeting->members.size() - 1);
  ++open_members_;
  if (meeting->members.size() != expected) return;
  open_members_ -= std::min(open_members_, expected);
  open_.erase(entry);
}

// Members that lost events, or that were outside a window, never come.
void Meetings::forget_ended(std::int64_t now_ns) {
  open_members_ = 0;
  std::erase_if(open_, [&](const auto& entry) {
    const bool has_ended = entry.second->last_end_ns + profile_.clock_error_ns < now_ns;
    open_members_ += has_ended ? 0 : entry.second->members.size();
    return has_ended;
  });
  most_open_members_ = std::max(kMaxOpenMembers, 2 * open_members_);
}

void Meetings::enter(std::shared_ptr<Meeting>& meeting, const Event& event, Ticket::Needs needs) {
  if (!meeting) {
    meeting = std::make_shared<Meeting>();
    meeting->first_end_ns = event.end_ns;
  }
  meeting->members.push_back(
      {event.start_ns, event.rank, event.track, event.name, event.phase, event.site});
  meeting->first_end_ns = std::min(meeting->first_end_ns, event.end_ns);
  meeting->last_end_ns = std::max(meeting->last_end_ns, event.end_ns);
  queues_[event.track].tickets.push_back({meeting, meeting->members.size() - 1, needs});
}

void Meetings::take(const Event& event, std::vector<Ticket>& tickets) {
  auto& [queued, next] = queues_[event.track];
  for (; next < queued.size(); ++next) {
    Ticket& ticket = queued[next];
    const Meeting::Member& member = ticket.meeting->members[ticket.member];
    if (member.start_ns < event.start_ns) continue;
    if (member.start_ns > event.start_ns || member.name != event.name) break;
    tickets.push_back(std::move(ticket));
  }
  if (2 * next < queued.size()) return;
  queued.erase(queued.begin(), queued.begin() + std::exchange(next, 0));
}

}  // namespace rankscope::analysis
