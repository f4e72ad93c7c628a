#include "runtime/drain/ranks.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "runtime/os/format.hpp"
#include "runtime/os/process.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::drain {
namespace {

constexpr const char* kHowToStage =
    "For a container with glibc, run `rankscope stage DIR`, mount DIR in it, and start the "
    "application there as `DIR/entrypoint COMMAND`";

template <typename Iterator>
struct Span {
  Iterator first, last;
  [[nodiscard]] Iterator begin() const { return first; }
  [[nodiscard]] Iterator end() const { return last; }
};

auto groups_of(auto& groups, int task) {
  return Span<decltype(groups.begin())>{groups.lower_bound({task}), groups.lower_bound({task + 1})};
}

int depth(const Identity& identity) {
  return (identity.launcher_rank >= 0 ? 1 : 0) + (identity.worker_rank >= 0 ? 1 : 0);
}

void set_exit(auto& row, int wait_status) {
  row.exit_code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : kNone;
  row.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : kNone;
}

// A shell reports a signal as 128 plus its number.
bool was_asked_to_stop(int wait_status) {
  const int signal =
      WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

}  // namespace

Ranks::Ranks(Recording& recording, const TickClock& clock, const options::Settings& settings)
    : recording_(recording), clock_(clock), settings_(settings) {
  // The step began no later than this node did, so nothing is lost at this end.
  if (settings.duration_ns)
    bounds_.end_ns = recording.catalog().node.start_ns + settings.delay_ns + *settings.duration_ns;
}

void Ranks::set_step_start(std::int64_t start_ns) {
  // Clocks drift while the delay passes, so a little more is kept. The merge cuts exactly.
  const std::int64_t from_ns =
      start_ns + settings_.delay_ns - settings_.delay_ns / 1000 - kSecondNs / 100;
  if (std::exchange(knows_step_start_, true) || from_ns <= wire::clock_ns()) return;
  bounds_.start_ns = from_ns;
  for (auto& [identity, group] : groups_) group.window.start(from_ns);
}

const Task* Ranks::task(int id) const {
  const auto found = tasks_.find(id);
  return found == tasks_.end() ? nullptr : &found->second;
}

Process& Ranks::add_process(Identity identity, ProcessRow row) {
  const auto [entry, is_new] = groups_.try_emplace(identity);
  Group& group = entry->second;
  if (is_new) group.window = Window(bounds_, settings_.capture);
  if (recording_.set_rank_count(std::max(groups_.size(), tasks_.size()))) {
    for (const auto& process : processes_) process->fold_totals();
  }
  if (!group.idle.empty()) {
    Process& shared = *group.idle.back();
    group.idle.pop_back();
    shared.row().pid = row.pid;
    return shared;
  }
  processes_.push_back(std::make_unique<Process>(recording_, clock_, group.window, std::move(row)));
  Process& process = *processes_.back();
  group.processes.push_back(&process);
  if (!is_new && (processes_.size() > kMaxProcesses || recording_.sizes().totals > kMaxTotals)) {
    recording_.note_cap("processes", processes_.size() - 1);
    process.make_shared();
    groups_of_shared_[&process] = &group;
  }
  process.on_world([this, identity, &group] { assign_rank(identity, group); });
  if (is_new) {
    for (auto& [other, its_group] : groups_of(groups_, identity.task))
      assign_rank(other, its_group);
  } else {
    process.row().rank = group.processes.front()->row().rank;
  }
  return process;
}

void Ranks::retire(Process& process) {
  process.retire();
  if (process.is_shared()) groups_of_shared_.at(&process)->idle.push_back(&process);
}

void Ranks::add_unrecorded(Identity identity, const Unrecorded& what, std::int64_t now_ns) {
  if (!groups_.contains(identity)) {
    add_process(identity, {.command = what.program,
                           .start_ns = recording_.catalog().node.start_ns,
                           .end_ns = now_ns});
  }
  // A container is the likelier reason for a rank without events.
  Unrecorded& known = groups_.at(identity).unrecorded;
  if (!known.is_contained) known = what;
}

void Ranks::look_at_silent_tasks() {
  for (const auto& [id, task] : tasks_) {
    if (task.wait_status || groups_of(groups_, id).begin() != groups_of(groups_, id).end())
      continue;
    const std::string command = os::process_file(task.pid, "cmdline");
    const std::string program = command.substr(0, command.find('\0'));
    // Until it has called exec, it is still its parent's program.
    const bool has_begun =
        command != os::process_file(os::parent_of(task.pid).value_or(0), "cmdline");
    if (has_begun && !program.empty()) silent_programs_[id] = os::valid_utf8(program);
  }
}

void Ranks::note_unrecorded(const Unrecorded& what, bool has_events, spool::Rank& rank) {
  rank.traced = rank.traced && has_events;
  const std::string cause =
      what.is_contained
          ? "is static, or uses musl, or is in a container that rankscope cannot enter"
          : "is static or setuid, or uses musl";
  const std::string subject =
      what.is_contained ? "the program that " + what.program + " started" : what.program;
  recording_.catalog().notes.push_back(
      has_events ? spool::make_note("program-not-recorded",
                                    subject + " " + cause + ", so it was not recorded", rank.rank)
                 : spool::make_note("rank-not-attached",
                                    "nothing was recorded of " + subject + ", since it " + cause +
                                        (what.is_contained ? std::string(". ") + kHowToStage : ""),
                                    rank.rank));
}

// A world of one says nothing: each task of a job without a shared MPI world has its own.
bool Ranks::has_mpi_rank(const Process& process, const Identity& identity) const {
  const bool is_alone = recording_.catalog().run.task_count <= 1 && identity.launcher_rank <= 0 &&
                        identity.worker_rank < 0;
  return process.world().size > (is_alone ? 0 : 1);
}

Ranks::Assignment Ranks::assign(const Identity& identity, const Group& group) const {
  for (const Process* process : group.processes) {
    if (has_mpi_rank(*process, identity)) return {process->world().rank, "mpi"};
  }
  const bool is_launcher =
      std::ranges::any_of(groups_of(groups_, identity.task),
                          [&](const auto& other) { return depth(other.first) > depth(identity); });
  if (is_launcher) return {};
  if (identity.worker_rank >= 0) return {identity.worker_rank, "torchrun"};
  const bool is_only_group = std::ranges::distance(groups_of(groups_, identity.task)) == 1;
  if (identity.launcher_rank >= 0 && !is_only_group) return {identity.launcher_rank, "launcher"};
  return {identity.task, "task"};
}

void Ranks::assign_rank(const Identity& identity, Group& group) {
  const int rank = assign(identity, group).rank;
  group.window.set_selected(settings_.ranks.contains(rank));
  for (Process* process : group.processes) {
    process->row().rank = has_mpi_rank(*process, identity) ? process->world().rank : rank;
  }
}

bool Ranks::ended_badly(int id) const {
  if (task(id) == nullptr || task(id)->wait_status != 0) return true;
  for (const auto& [identity, group] : groups_of(groups_, id)) {
    for (const Process* process : group.processes) {
      if (process->world().size > 1 && !process->has_called("MPI_Finalize")) return true;
    }
  }
  return false;
}

void Ranks::publish_task(const Task& task, std::int64_t now_ns) {
  spool::Catalog& catalog = recording_.catalog();
  spool::Rank own = task.row;
  if (task.wait_status) {
    set_exit(own, *task.wait_status);
  } else {
    own.end_ns = now_ns;
  }

  std::map<int, spool::Rank> rows;
  for (const auto& [identity, group] : groups_of(groups_, own.task)) {
    const char* source = assign(identity, group).source;
    for (const Process* process : group.processes) {
      ProcessRow& member = process->row();
      if (member.pid == task.pid && task.wait_status) set_exit(member, *task.wait_status);
      if (member.rank == kNone) continue;
      const auto [entry, is_first] = rows.try_emplace(member.rank, own);
      spool::Rank& row = entry->second;
      const bool is_nested = identity.launcher_rank >= 0 || identity.worker_rank >= 0;
      if (is_first && is_nested && member.pid != task.pid) {
        row.start_ns = member.start_ns;
        row.end_ns = member.end_ns;
        row.exit_code = member.exit_code;
        row.signal = member.signal;
      }
      row.end_ns = std::max(row.end_ns, member.end_ns);
      if (!is_first) continue;
      row.rank = member.rank;
      row.source = source;
      row.traced = group.window.selected();
      if (!group.unrecorded.program.empty()) {
        note_unrecorded(group.unrecorded,
                        std::ranges::any_of(group.processes, &Process::has_events), row);
        if (!row.traced) continue;
      }
      for (const Interval& kept : group.window.intervals({catalog.node.start_ns, now_ns})) {
        catalog.windows.push_back(
            {.start_ns = kept.start_ns, .end_ns = kept.end_ns, .rank = row.rank});
      }
    }
  }

  if (rows.empty()) {
    own.rank = own.task;
    own.source = "task";
    rows.emplace(own.rank, own);
    const auto seen = silent_programs_.find(own.task);
    const std::string& command = catalog.run.command;
    const std::string program =
        seen != silent_programs_.end() ? seen->second : command.substr(0, command.find(' '));
    catalog.notes.push_back(
        spool::make_note("rank-not-attached",
                         "nothing was recorded of " + program +
                             ": it did not start, is static or setuid, or runs in a container that "
                             "rankscope cannot enter. " +
                             kHowToStage,
                         own.rank));
  }
  for (auto& [rank, row] : rows) {
    // A wrapper script passes on the status of the one rank that it ran.
    if (rows.size() == 1 && row.exit_code == kNone && row.signal == kNone) {
      row.exit_code = own.exit_code;
      row.signal = own.signal;
    }
    catalog.ranks.push_back(std::move(row));
  }
}

void Ranks::publish_losses(const std::vector<std::int64_t>& spool_losses) {
  spool::Catalog& catalog = recording_.catalog();
  std::map<std::pair<int, NoteCode>, Process::Loss> by_rank_and_code;
  for (const auto& process : processes_) {
    auto losses = process->losses();
    if (const std::int64_t events = spool_losses[process->index()]; events > 0) {
      losses[NoteCode("spool-full")] = {
          "the spool in " + settings_.spool_dir + " could not be written", events};
    }
    for (const auto& [code, loss] : losses) {
      Process::Loss& sum = by_rank_and_code[{process->row().rank, code}];
      sum = {loss.why, sum.events + loss.events};
    }
  }
  for (const auto& [key, loss] : by_rank_and_code) {
    const auto row = std::ranges::find(catalog.ranks, key.first, &spool::Rank::rank);
    (row == catalog.ranks.end() ? catalog.node.lost_events : row->lost_events) += loss.events;
    catalog.notes.push_back(
        spool::make_note(key.second,
                         os::counted(loss.events, "event") +
                             (loss.events == 1 ? " was lost: " : " were lost: ") + loss.why,
                         key.first));
  }
}

void Ranks::publish_missed_windows() {
  spool::Catalog& catalog = recording_.catalog();
  if (settings_.capture.trigger == options::Trigger::kNone) return;
  for (const auto& [identity, group] : groups_) {
    const int rank = assign(identity, group).rank;
    if (rank == kNone || !group.window.selected() || group.window.was_triggered()) continue;
    catalog.notes.push_back(
        spool::make_note("capture-never-started",
                         "capture=" + os::valid_utf8(settings_.effective.at("capture")) +
                             " never started, so there are whole-run totals but no timeline",
                         rank));
  }
}

spool::Ending Ranks::ending() const {
  spool::Ending first;
  const auto consider = [&first](Outcome outcome, std::int64_t at_ns) {
    if (first.outcome == Outcome("ok") || at_ns < first.at_ns) first = {outcome.text(), at_ns};
  };
  if (cancelled_ns_) consider("cancelled", *cancelled_ns_);
  for (const auto& [id, task] : tasks_) {
    const int status = task.wait_status.value_or(0);
    if (status == 0 && !task.was_told_to_stop) continue;
    consider(task.was_told_to_stop || was_asked_to_stop(status) ? Outcome("cancelled")
                                                                : Outcome("failed"),
             task.row.end_ns);
  }
  for (const auto& process : processes_) {
    if (process->aborted_ns() != 0) consider("failed", process->aborted_ns());
  }
  return first;
}

void Ranks::publish(std::int64_t now_ns, const std::vector<std::int64_t>& spool_losses) {
  spool::Catalog& catalog = recording_.catalog();
  catalog.ranks.clear();
  catalog.totals.clear();
  catalog.traffic.clear();
  catalog.io.clear();
  catalog.regions.clear();
  catalog.windows.clear();
  catalog.notes = recording_.notes();
  catalog.node.lost_events = 0;
  for (const auto& process : processes_) process->publish();
  for (const auto& [id, task] : tasks_) publish_task(task, now_ns);
  publish_losses(spool_losses);
  publish_missed_windows();
  catalog.node.ending = ending();
}

}  // namespace rankscope::drain
