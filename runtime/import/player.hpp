// Gives one process's items what the recorder's decoders would: tracks, phases and correlations.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "runtime/drain/nvtx/nccl.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/import/traces.hpp"

namespace rankscope::importing {

// Copies rows of the traces' tables to one node's, as they are needed.
class NodeTables {
 public:
  NodeTables(const spool::Catalog& all, drain::Recording& node) : all_(all), node_(node) {}

  int name(int row);
  int kernel_config(int row);
  int comm(int row);
  drain::Recording& recording() { return node_; }

 private:
  const spool::Catalog& all_;
  drain::Recording& node_;
  std::vector<int> names_, kernel_configs_;
};

// Items are given to it in the order of time.
class Player {
 public:
  // `shift_ns` turns the trace's times into the node's.
  Player(const Trace& trace, const TracedProcess& traced, NodeTables& tables,
         std::int64_t shift_ns);

  void play(const Item& item);
  void finish();
  [[nodiscard]] const drain::Process& process() const { return process_; }

 private:
  struct Open {
    std::int64_t end_ns;
    int row;  // of a phase, or of a name
  };
  struct Thread {
    drain::Track* track = nullptr;
    std::vector<Open> phases, events, functions;
  };
  struct Launch {
    std::int64_t correlation;
    int track, name, phase, work_phase;
  };

  Thread& thread_of(std::int64_t id);
  int borrowed_phase(std::int64_t time_ns);
  void play_on_thread(const Item& item);
  [[nodiscard]] const Launch* launch_of(const Item& item) const;
  void remember(const Item& item, spool::Event& event, int work_phase);
  void play_consequence(const Item& item);
  [[nodiscard]] spool::Event event_of(const Item& item);

  const Trace& trace_;
  const TracedProcess& traced_;
  NodeTables& tables_;
  std::int64_t shift_ns_;
  drain::TickClock clock_;
  drain::Window window_;
  drain::Process process_;
  drain::NcclCalls nccl_{process_};
  std::unordered_map<std::int64_t, Thread> threads_;
  std::map<int, int> gpus_;  // by device number
  // By the trace's correlation. The older half goes when the newer is full.
  std::unordered_map<std::int64_t, Launch> launches_, older_launches_;
  std::deque<Item> early_;  // work that starts before its launch does
};

}  // namespace rankscope::importing
