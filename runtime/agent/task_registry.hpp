#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "runtime/agent/binding.hpp"
#include "runtime/agent/collector.hpp"
#include "runtime/agent/loop.hpp"

namespace rankscope::agent {

// Where this node's tasks learn their binding and report their ends, through slurmstepd's channel
// or, under `rankscope run`, one channel each.
class TaskRegistry {
 public:
  struct Setup {
    const AgentConfig& config;
    const placement::Topology& topology;
    Collector& collector;
    const ipc::Channel& supervisor;
    std::string session_name, session_path;  // as the tasks see it, and as the agent does
    std::vector<std::string> notices;        // the first task prints them
  };

  TaskRegistry(Loop& loop, Setup setup, ipc::Channel first);

  // Waits for the tasks, plans, and lets them start. Gives the step's CPUs.
  placement::CpuSet place();

  [[nodiscard]] const sampling::GpuChoice& gpus() const { return gpus_; }
  [[nodiscard]] const std::string& node_name() const { return node_name_; }  // Slurm's
  [[nodiscard]] std::vector<int> running_pids() const;
  void wait_for_end();

  // From now on the merge will not wait for any task, so none need be let go early.
  void hold_tasks() { holds_tasks_ = true; }

 private:
  struct Connection {
    ipc::Channel channel;
    int task = -1;
  };
  struct WaitingTask {
    ipc::TaskRequest request;
    ipc::Channel channel;
  };

  void add_connection(ipc::Channel channel);
  void read_from(Connection& connection);
  void answer(std::vector<WaitingTask> waiting, bool may_move);
  void add_own_gpus(const ipc::TaskRequest& request);
  void take_binding(int task, ipc::Channel& channel);
  void take_exit(Connection& connection, const ipc::TaskExit& exit);
  void publish(const drain::Task& task);
  [[nodiscard]] bool have_all_ended() const;

  Loop& loop_;
  Setup setup_;
  os::UniqueFd session_folder_, listener_;
  std::string node_name_;
  std::list<Connection> connections_;
  std::vector<WaitingTask> waiting_;
  std::map<int, ipc::Channel> unconfirmed_;
  std::map<int, drain::Task> tasks_;
  std::map<int, std::string> start_times_;  // by task
  placement::CpuSet step_cpus_;
  sampling::GpuChoice gpus_;
  bool is_placed_ = false;
  bool holds_tasks_ = false;
};

}  // namespace rankscope::agent
