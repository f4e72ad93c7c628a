#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/agent_config.hpp"
#include "runtime/sampling/idle_cpus.hpp"
#include "runtime/spool/writer.hpp"
#include "runtime/tally/tally.hpp"

namespace rankscope::agent {

// Says when the tally of waits begins, and how much CPU time and network it may have.
class WaitTally {
 public:
  using Parcels = std::vector<std::pair<int, std::string>>;  // with their links
  // It is called now and then even with none, so that other nodes can be told to begin.
  using Send = std::function<void(Parcels)>;

  WaitTally(const AgentConfig& config, spool::Writer& writer, spool::Catalog& catalog, Send send)
      : config_(config), writer_(writer), catalog_(catalog), send_(std::move(send)) {}

  void set_cpus(std::vector<int> step_cpus) { idle_cpus_.emplace(std::move(step_cpus)); }

  // Between passes.
  void update(std::int64_t now_ns);
  void receive(int link, std::string parcel);
  // Takes one short step. False if it has nothing to do, or has had its share of time.
  bool work();
  // Once no more events will come. From then on, each parcel is dealt with as it is received.
  void finish();
  void publish();

 private:
  void begin();
  void cut(std::int64_t now_ns);
  void send();

  const AgentConfig& config_;
  spool::Writer& writer_;
  spool::Catalog& catalog_;
  Send send_;
  std::optional<tally::Tally> tally_;
  std::optional<sampling::IdleCpus> idle_cpus_;
  std::int64_t cut_ns_ = 0, updated_ns_ = 0, idle_measured_ns_ = 0;
  double cpu_share_ = 0, cpu_credit_ns_ = 0, credit_bytes_ = 0;
  bool is_finished_ = false;
};

}  // namespace rankscope::agent
