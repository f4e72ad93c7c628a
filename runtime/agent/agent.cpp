#include "runtime/agent/agent.hpp"

#include <algorithm>

#include "runtime/agent/controller.hpp"
#include "runtime/agent/query_watch.hpp"
#include "runtime/agent/stall_watch.hpp"
#include "runtime/agent/task_registry.hpp"
#include "runtime/agent/writers.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/log.hpp"

namespace rankscope::agent {
namespace {

constexpr int kSupervisorTimeoutMs = 5000;

class Agent {
 public:
  Agent(AgentConfig config, const drain::SessionFolder& session, const ipc::Channel& supervisor)
      : config_(std::move(config)),
        session_(session),
        supervisor_(supervisor),
        topology_(placement::Topology::discover()),
        collector_(loop_, config_, session, topology_,
                   [this](const WaitTally::Parcels& parcels) { tree_->send_parcels(parcels); }) {}

  ipc::AgentResult run(ipc::Channel tasks, const std::vector<std::string>& notices);

 private:
  void tell_supervisor_alive() const;
  void form_tree();
  std::optional<ipc::Roster> assemble();
  ipc::AgentResult merge(const ipc::Roster& roster);

  AgentConfig config_;
  const drain::SessionFolder& session_;
  const ipc::Channel& supervisor_;
  placement::Topology topology_;
  Loop loop_;
  Controller controller_{loop_, config_};
  Collector collector_;
  std::optional<TaskRegistry> registry_;
  std::list<AgentTree> trees_;  // A tree that is replaced must outlive its callbacks in the loop.
  AgentTree* tree_ = nullptr;
  std::optional<QueryWatch> queries_;
  std::optional<StallWatch> stalls_;
  std::optional<Writers> writers_;
  placement::CpuSet step_cpus_;
  bool tasks_have_ended_ = false;
};

void Agent::tell_supervisor_alive() const {
  ipc::AgentAlive alive{.tasks_have_ended = tasks_have_ended_};
  if (writers_) alive = {tasks_have_ended_, writers_->percent(), writers_->pids()};
  supervisor_.send(alive);
}

void Agent::form_tree() {
  const auto on_burst = [this](const spool::ClockBurst& burst) {
    os::log("the clock is " + os::format_duration(burst.offset_ns) + " from the first node's");
    collector_.post([burst](drain::Session&, drain::Recording& recording) {
      recording.catalog().node.bursts.push_back(burst);
    });
  };
  const auto on_start = [this](std::int64_t start_ns) {
    collector_.post([start_ns](drain::Session& session, drain::Recording&) {
      session.ranks().set_step_start(start_ns);
    });
  };
  tree_ = &trees_.emplace_back(
      loop_, config_,
      AgentTree::Handlers{on_burst, on_start,
                          [this](const ipc::Query& query, const ipc::Answer& answer) {
                            collector_.answer({query, answer});
                          },
                          [this] { stalls_->note_progress(); }, [this] { stalls_->cancel_tasks(); },
                          [this](int link, std::string parcel) {
                            collector_.take_parcel(link, std::move(parcel));
                          }});
}

ipc::AgentResult Agent::run(ipc::Channel tasks, const std::vector<std::string>& notices) {
  set_library_defaults(config_);
  loop_.every(config_.beat_ns(), [this] { tell_supervisor_alive(); });
  registry_.emplace(loop_,
                    TaskRegistry::Setup{config_, topology_, collector_, supervisor_,
                                        step::session_folder(config_.settings, config_.step.key),
                                        session_.path(), notices},
                    std::move(tasks));
  step_cpus_ = registry_->place();
  config_.node_name = registry_->node_name();
  os::log("the tasks are placed, on " +
          os::counted(static_cast<std::int64_t>(step_cpus_.size()), "CPU"));

  // Off other jobs' cores. The collector's thread and the writers inherit this.
  cpu_set_t mask{};
  step_cpus_.to_mask(mask);
  sched_setaffinity(0, sizeof(mask), &mask);
  collector_.start(step_cpus_, registry_->gpus());
  form_tree();
  queries_.emplace(loop_, config_, *tree_);
  stalls_.emplace(loop_, config_, *tree_, collector_, *registry_);
  registry_->wait_for_end();

  os::log("the tasks have ended");
  tasks_have_ended_ = true;
  tell_supervisor_alive();
  collector_.finish();
  os::log("the spool is closed, with " +
          os::format_bytes(static_cast<std::int64_t>(collector_.spool_bytes())));
  if (config_.launch.mode == "batch" && !collector_.is_worth_a_file()) return {};
  const std::optional<ipc::Roster> roster = assemble();
  queries_->stop();
  stalls_->stop();
  registry_->hold_tasks();
  if (config_.is_first() || !roster) {
    collector_.set_controllers_outcome(controller_.outcome(collector_.catalog().node.ending));
  }
  if (roster && config_.is_first()) {
    for (const std::string& absence : roster->absences) collector_.note("agent-missing", absence);
  }
  if (tree_->refused_messages() > 0) {
    collector_.note("peer-refused", "an agent dropped messages that came without the run's token");
  }
  collector_.checkpoint();
  collector_.release();

  ipc::AgentResult result =
      roster ? merge(*roster) : ipc::AgentResult{{tree_->failure().value_or("")}, true};
  tree_->leave();
  return result;
}

std::optional<ipc::Roster> Agent::assemble() {
  const auto self = [this] {
    return ipc::Member{config_.launch.node_index, os::host_name(), config_.launch.local_task_count,
                       writer_count(config_, step_cpus_.size(),
                                    static_cast<int>(collector_.catalog().ranks.size()),
                                    collector_.spool_bytes())};
  };
  auto roster = tree_->assemble(self());
  // Under the plugin, srun's status file has already shown whether the output folder is shared.
  if (roster || config_.launch.mode != "run" || config_.is_first() || !tree_->never_saw_parent()) {
    return roster;
  }
  supervisor_.send(ipc::AgentAlone(), -1, kSupervisorTimeoutMs);
  collector_.note("output-not-shared", config_.go_alone());
  collector_.catalog().run.output = config_.step.output;
  collector_.catalog().node.bursts = {{.local_ns = config_.launch.start_ns}};
  form_tree();
  return tree_->assemble(self());
}

ipc::AgentResult Agent::merge(const ipc::Roster& roster) {
  const int node = config_.launch.node_index;
  bool is_in_time = true;
  os::log("the merge begins, on " + os::counted(std::ssize(roster.members), "node"));
  try {
    const std::filesystem::path spool = config_.spool_folder();
    // A job's private chunk-dir has no path that the writers could use.
    const std::filesystem::path chunks = step::session_folder(config_.settings, config_.step.key);
    const bool chunks_have_more_room =
        exists(chunks) && space(chunks).available >= space(spool).available;
    const auto scratch = (chunks_have_more_room ? chunks : spool) / kScratchFolder;
    os::make_private_folder(scratch);
    const PmixHost host(loop_, *tree_, roster, node, config_.step.key, scratch);
    writers_.emplace(loop_, config_, host,
                     std::ranges::find(roster.members, node, &ipc::Member::node)->writer_count,
                     scratch, writers_network(tree_->interfaces()));
    loop_.every(std::min<std::int64_t>(config_.beat_ns(), kSecondNs / 2),
                [this] { tell_supervisor_alive(); });
    is_in_time = loop_.run_until(
        [this] { return writers_->have_ended() || writers_->failure() || tree_->failure(); },
        config_.settings.merge_timeout_ns);
  } catch (const std::exception& error) {
    tree_->abort(error.what());
  }

  // A node that is missing may have saved its part, to be merged with ours by hand.
  if (writers_ && writers_->written()) {
    return {.lines = writers_->written()->lines,
            .keep_part = !roster.absences.empty(),
            .is_written = true};
  }
  if (!is_in_time) {
    tree_->abort("the merge took longer than merge-timeout, " +
                 os::format_duration(config_.settings.merge_timeout_ns));
  }
  if (writers_) tree_->abort(writers_->failure().value_or("the writers ended without a result"));
  return {{kMergeFailed + tree_->failure().value_or("")}, true};
}

}  // namespace

void run_agent(AgentConfig config, const drain::SessionFolder& session, ipc::Channel tasks,
               const ipc::Channel& supervisor, const std::vector<std::string>& notices) {
  ipc::AgentResult result;
  try {
    auto* const agent = new Agent(std::move(config), session, supervisor);
    result = agent->run(std::move(tasks), notices);
  } catch (const std::exception& error) {
    result = {{"the agent on " + os::host_name() + " failed: " + error.what()}, true};
  }
  supervisor.send(result, -1, kSupervisorTimeoutMs);
  _exit(0);
}

}  // namespace rankscope::agent
