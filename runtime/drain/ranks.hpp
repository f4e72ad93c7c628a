// Which rank each of a node's processes belongs to, and how each rank ended.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/drain/process.hpp"
#include "runtime/options/settings.hpp"

namespace rankscope::drain {

// A program that the recorder could not follow into, or that started such a container.
struct Unrecorded {
  std::string program;
  bool is_contained = false;
};

// What the launcher started: one of srun's tasks, or the command of `rankscope run`.
struct Task {
  spool::Rank row;  // its id, start and binding
  int pid = 0;
  std::optional<int> wait_status;
  bool was_told_to_stop = false;
};

// Processes that share one belong to one rank.
struct Identity {
  int task = 0;
  int launcher_rank = kNone;
  int worker_rank = kNone;
  auto operator<=>(const Identity&) const = default;  // NOLINT(modernize-use-nullptr)
};

class Ranks {
 public:
  Ranks(Recording& recording, const TickClock& clock, const options::Settings& settings);

  void set_cancelled(std::int64_t time_ns) { cancelled_ns_ = time_ns; }
  void set_task(const Task& task) { tasks_[task.row.task] = task; }
  [[nodiscard]] const Task* task(int id) const;

  Process& add_process(Identity identity, ProcessRow row);
  void retire(Process& process);  // once nothing refers to its time any more
  // The rank started a program that the recorder cannot enter.
  void add_unrecorded(Identity identity, const Unrecorded& what, std::int64_t now_ns);
  // Learns what each task runs from which no recorder has been heard.
  void look_at_silent_tasks();
  [[nodiscard]] const std::vector<std::unique_ptr<Process>>& processes() const {
    return processes_;
  }

  // `delay` counts from here. Until it is known, every event is kept.
  void set_step_start(std::int64_t start_ns);

  // Whether a launcher must be told of this task's end before the other tasks can end.
  [[nodiscard]] bool ended_badly(int id) const;

  // Rewrites the catalog's ranks, totals, traffic, windows, notes and ending. `spool_losses` has
  // each process's events that could not be spooled.
  void publish(std::int64_t now_ns, const std::vector<std::int64_t>& spool_losses);

 private:
  struct Group {
    Window window;
    std::vector<Process*> processes, idle;  // the latter are shared ones that stand for none now
    Unrecorded unrecorded;
  };
  struct Assignment {
    int rank = kNone;
    const char* source = "task";
  };

  [[nodiscard]] bool has_mpi_rank(const Process& process, const Identity& identity) const;
  [[nodiscard]] Assignment assign(const Identity& identity, const Group& group) const;
  void assign_rank(const Identity& identity, Group& group);
  void publish_task(const Task& task, std::int64_t now_ns);
  void note_unrecorded(const Unrecorded& what, bool has_events, spool::Rank& rank);
  void publish_losses(const std::vector<std::int64_t>& spool_losses);
  void publish_missed_windows();
  [[nodiscard]] spool::Ending ending() const;

  std::optional<std::int64_t> cancelled_ns_;
  Recording& recording_;
  const TickClock& clock_;
  const options::Settings& settings_;
  Interval bounds_;
  bool knows_step_start_ = false;
  std::map<int, Task> tasks_;
  std::map<int, std::string> silent_programs_;  // by task
  std::map<const Process*, Group*> groups_of_shared_;
  std::map<Identity, Group> groups_;
  std::vector<std::unique_ptr<Process>> processes_;
};

}  // namespace rankscope::drain
