#include "runtime/agent/agent.hpp"

#include <algorithm>

#include "runtime/agent/controller.hpp"
#include "runtime/agent/task_desk.hpp"
#include "runtime/agent/writers.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::agent {
namespace {

constexpr int kKeeperPatienceMs = 5000;
constexpr std::int64_t kSecondNs = 1'000'000'000;

class Agent {
 public:
  Agent(Assignment assignment, const drain::SessionFolder& session, const step::Channel& keeper)
      : assignment_(std::move(assignment)),
        session_(session),
        keeper_(keeper),
        topology_(placement::Topology::discover()),
        collector_(assignment_, session, topology_) {}

  Verdict run(step::Channel tasks, const std::vector<std::string>& notices);

 private:
  void tell_keeper_alive() const;
  void form_team();
  std::optional<Roster> assemble();
  Verdict merge(const Roster& roster);

  Assignment assignment_;
  const drain::SessionFolder& session_;
  const step::Channel& keeper_;
  placement::Topology topology_;
  Loop loop_;
  Controller controller_{loop_, assignment_};
  Collector collector_;
  std::optional<TaskDesk> desk_;
  std::list<Team> teams_;  // The loop refers to an earlier one, so it stays.
  Team* team_ = nullptr;
  std::optional<Writers> writers_;
  placement::CpuSet step_cpus_;
  bool tasks_have_ended_ = false;
};

void Agent::tell_keeper_alive() const {
  step::Fields alive("alive");
  alive.add("ended", tasks_have_ended_ ? 1 : 0).add("percent", writers_ ? writers_->percent() : -1);
  if (writers_) alive.add_all("writer", writers_->pids());
  keeper_.send(alive);
}

void Agent::form_team() {
  team_ = &teams_.emplace_back(loop_, assignment_, [this](const spool::ClockBurst& burst) {
    collector_.post([burst](drain::Session&, drain::Recording& recording) {
      recording.catalog().node.bursts.push_back(burst);
    });
  });
}

Verdict Agent::run(step::Channel tasks, const std::vector<std::string>& notices) {
  set_library_defaults(assignment_);
  loop_.every(assignment_.beat_ns(), [this] { tell_keeper_alive(); });
  desk_.emplace(
      loop_, TaskDesk::Setup{assignment_, topology_, collector_, keeper_, session_.path(), notices},
      std::move(tasks));
  step_cpus_ = desk_->place();

  // Off other jobs' cores. The collector's thread and the writers inherit this.
  cpu_set_t mask{};
  step_cpus_.to_mask(mask);
  sched_setaffinity(0, sizeof(mask), &mask);
  collector_.start(step_cpus_);
  form_team();
  desk_->wait_for_end();

  tasks_have_ended_ = true;
  collector_.finish();
  if (assignment_.launch.mode == "batch" && !collector_.has_events()) return {};
  const std::optional<Roster> roster = assemble();
  desk_->hold_tasks();
  if (assignment_.is_first() || !roster) {
    collector_.set_controllers_outcome(controller_.outcome(collector_.catalog().node.ending));
  }
  for (const std::string& absence :
       roster&& assignment_.is_first() ? roster->absences : std::vector<std::string>()) {
    collector_.note(wire::Severity::kError, "agent-missing", absence);
  }
  if (team_->refused_messages() > 0) {
    collector_.note(wire::Severity::kWarning, "peer-refused",
                    "an agent dropped messages that came without the run's token");
  }
  collector_.checkpoint();

  Verdict verdict = roster ? merge(*roster) : Verdict{{team_->failure().value_or("")}, true};
  team_->leave();
  return verdict;
}

std::optional<Roster> Agent::assemble() {
  const auto self = [this] {
    return Member{assignment_.launch.node_index, os::host_name(),
                  assignment_.launch.local_task_count,
                  writer_count(assignment_, step_cpus_.size(),
                               static_cast<int>(collector_.catalog().ranks.size()),
                               collector_.spool_bytes())};
  };
  auto roster = team_->assemble(self());
  // Under srun that was known from the start.
  if (roster || assignment_.launch.mode != "run" || assignment_.is_first() ||
      !team_->never_saw_parent()) {
    return roster;
  }
  keeper_.send(step::Fields("alone"), -1, kKeeperPatienceMs);
  collector_.note(wire::Severity::kWarning, "output-not-shared", assignment_.go_alone());
  collector_.catalog().run.output = assignment_.ticket.output;
  collector_.catalog().node.bursts = {{.local_ns = assignment_.launch.start_ns}};
  form_team();
  return team_->assemble(self());
}

Verdict Agent::merge(const Roster& roster) {
  const int node = assignment_.launch.node_index;
  bool is_in_time = true;
  try {
    const std::filesystem::path spool = assignment_.spool_folder();
    const bool spool_has_more_room = space(spool).available > space(session_.path()).available;
    const auto scratch = (spool_has_more_room ? spool : session_.path()) / kScratchFolder;
    os::make_private_folder(scratch);
    const PmixHost host(loop_, *team_, roster, node, assignment_.ticket.key, scratch);
    writers_.emplace(loop_, assignment_, host,
                     std::ranges::find(roster.members, node, &Member::node)->writer_count, scratch);
    loop_.every(std::min<std::int64_t>(assignment_.beat_ns(), kSecondNs / 2),
                [this] { tell_keeper_alive(); });
    is_in_time = loop_.run_until(
        [this] { return writers_->have_ended() || writers_->failure() || team_->failure(); },
        assignment_.settings.merge_timeout_ns);
  } catch (const std::exception& error) {
    team_->abort(error.what());
  }

  // A node that is missing may have saved its part, to be merged with ours by hand.
  const bool has_written =
      writers_ && (!writers_->lines().empty() || (writers_->have_ended() && !writers_->failure()));
  if (has_written) return {writers_->lines(), !roster.absences.empty()};
  if (!is_in_time) {
    team_->abort("the merge took longer than merge-timeout, " +
                 os::format_duration(assignment_.settings.merge_timeout_ns));
  }
  if (writers_) team_->abort(writers_->failure().value_or(""));
  return {{"no profile was written: " + team_->failure().value_or("")}, true};
}

}  // namespace

void run_agent(Assignment assignment, const drain::SessionFolder& session, step::Channel tasks,
               const step::Channel& keeper, const std::vector<std::string>& notices) {
  Verdict verdict;
  try {
    auto* const agent = new Agent(std::move(assignment), session, keeper);
    verdict = agent->run(std::move(tasks), notices);
  } catch (const std::exception& error) {
    verdict = {{"the agent on " + os::host_name() + " failed: " + error.what()}, true};
  }
  keeper.send(step::to_fields(verdict), -1, kKeeperPatienceMs);
  _exit(0);
}

}  // namespace rankscope::agent
