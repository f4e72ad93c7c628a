#pragma once

#include "runtime/agent/agent_tree.hpp"
#include "runtime/agent/collector.hpp"
#include "runtime/agent/task_registry.hpp"

namespace rankscope::agent {

// Each node tells its parent while it or any below it makes progress. When the first node has heard
// of none for long, it asks the step as a client would, and says what that finds.
class StallWatch {
 public:
  StallWatch(Loop& loop, const AgentConfig& config, AgentTree& tree, Collector& collector,
             const TaskRegistry& tasks);

  void note_progress() { has_progressed_ = true; }
  void cancel_tasks();
  void stop() { has_stopped_ = true; }

 private:
  struct Diagnosis {
    int verdict = 0;
    std::string text;
  };

  void tick();
  void act_on(const Diagnosis& diagnosis);

  Loop& loop_;
  const AgentConfig& config_;
  AgentTree& tree_;
  Collector& collector_;
  const TaskRegistry& tasks_;
  bool has_progressed_ = false, has_begun_ = false, has_stopped_ = false, is_asking_ = false;
  // Ticks are counted, not the clock: the agent may have been suspended with the job.
  std::int64_t quiet_ns_ = 0, longest_pause_ns_ = 0, limit_ns_ = 0, ask_at_ns_ = 0;
};

}  // namespace rankscope::agent
