#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/agent/agent_config.hpp"
#include "runtime/agent/loop.hpp"
#include "runtime/agent/progress.hpp"
#include "runtime/agent/snapshots.hpp"
#include "runtime/agent/spool_budget.hpp"
#include "runtime/agent/wait_tally.hpp"
#include "runtime/drain/session.hpp"
#include "runtime/placement/topology.hpp"
#include "runtime/sampling/nvml.hpp"
#include "runtime/spool/writer.hpp"

namespace rankscope::agent {

// Drains the recorders into the spool, on a thread of its own, so that neither a slow shared file
// system nor a slow peer can hold up a rank.
class Collector {
 public:
  using Job = std::function<void(drain::Session&, drain::Recording&)>;

  // `send` is called on the loop's thread.
  Collector(Loop& loop, const AgentConfig& config, const drain::SessionFolder& folder,
            const placement::Topology& topology, WaitTally::Send send);

  // Runs on the collector's thread while that is running, and otherwise at once.
  void post(Job job);
  void note(NoteCode code, const std::string& text);

  void start(const placement::CpuSet& step_cpus, const sampling::GpuChoice& gpus);
  void finish();

  void answer(const Snapshots::Request& request);
  void take_parcel(int link, std::string parcel);
  // Whether a rank has made progress since the last call.
  bool take_progress() { return has_progressed_.exchange(false); }

  // Only after finish().
  spool::Catalog& catalog() { return recording_->catalog(); }
  void checkpoint();
  // After the last checkpoint: leaves the memory to the writers. Jobs are ignored from then on.
  void release();
  void set_controllers_outcome(std::optional<Outcome> outcome) { controllers_outcome_ = outcome; }
  [[nodiscard]] bool is_worth_a_file() const;
  [[nodiscard]] std::int64_t spool_bytes() const { return writer_.bytes(); }

 private:
  void run(const placement::CpuSet& step_cpus, const sampling::GpuChoice& own_gpus);
  void wait_for_pass(std::uint32_t rings, std::int64_t latest_ns, std::int64_t poll_ns);
  void enqueue(Job job);  // as post(), but it waits for the next pass
  void run_jobs();
  void enforce_limits(std::int64_t now_ns);

  Loop& loop_;
  const AgentConfig& config_;
  const drain::SessionFolder& folder_;
  const placement::Topology& topology_;
  spool::Writer writer_;
  std::unique_ptr<drain::Recording> recording_;
  std::unique_ptr<drain::Session> session_;
  std::optional<WaitTally> waits_;
  std::optional<Outcome> controllers_outcome_;
  SpoolBudget budget_{config_.settings};
  ProgressMeter progress_;
  std::atomic<bool> has_progressed_ = false;
  Snapshots snapshots_{config_, writer_, [this] {
                         controllers_outcome_ = Outcome("running");
                         checkpoint();
                       }};

  std::thread thread_;
  std::atomic<bool> is_finishing_ = false;
  bool has_ended_ = false;
  std::mutex jobs_mutex_;
  std::vector<Job> jobs_;
  std::atomic<std::int64_t> parcel_bytes_ = 0;  // in `jobs_`
};

}  // namespace rankscope::agent
