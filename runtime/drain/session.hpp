#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/drain/dispatcher.hpp"
#include "runtime/drain/observer.hpp"
#include "runtime/drain/process_reader.hpp"
#include "runtime/drain/ranks.hpp"
#include "runtime/drain/session_folder.hpp"

namespace rankscope::drain {

// Finds the recorders that appear in a session folder, drains them, and sees them end.
class Session {
 public:
  Session(const SessionFolder& folder, Recording& recording, const options::Settings& settings);

  Ranks& ranks() { return ranks_; }
  [[nodiscard]] const Ranks& ranks() const { return ranks_; }
  void add_observer(std::unique_ptr<Observer> observer);
  // Lets up to one thread for each of these decode. Neighbours should be so in the machine too.
  void set_cpus(std::vector<int> cpus) {
    dispatcher_.emplace(recording_.sink(), folder_.control().heartbeat, std::move(cpus));
  }

  // These give the time at which the observers want to be polled next.
  std::int64_t pass();
  std::int64_t poll_observers(std::int64_t now_ns);
  // When the next pass should come, unless records are so few that any time will do.
  [[nodiscard]] std::optional<std::int64_t> next_pass_ns() const {
    return dispatcher_->next_pass_ns();
  }

  void thin_metrics();

  // The last pass: whatever still runs is treated as having ended now.
  void finish();

  // Before a snapshot, after each pass until it gives true.
  bool find_names(bool begins);
  // In a forked copy: as finish(), but as of the last pass, and without touching the recorders.
  void pretend_end();

  // Brings the catalog up to date. `spool_losses` is by process.
  void publish(const std::vector<std::int64_t>& spool_losses);

 private:
  // A process keeps its entry across exec, while its page and rings are replaced.
  struct Live {
    Process* process = nullptr;
    Identity identity;
    std::string start_time;  // as /proc gives it; empty if the agent cannot see this process
    bool is_observed = false;
    bool image_ended = false;
    std::uint32_t id = 0;
    os::UniqueFd page_file;
    os::Mapping page;
    std::unique_ptr<ProcessReader> reader;
    std::uint64_t counted_losses = 0;
  };
  using ProcessKey = std::pair<std::uint64_t, int>;  // namespace and pid

  std::uint64_t read_clocks();
  void find_new_files();
  void find_unrecorded_programs();
  void look_again() { --files_seen_; }  // The count only rises, so the next pass reads the folder.
  void attach_process(std::uint32_t id);
  void attach_ring(const std::string& name, std::uint32_t process_id);
  void count_losses(Live& live);
  void close_file(const std::string& name);
  std::int64_t end_image(Live& live, std::int64_t end_ns);
  void end_process(Live& live, std::int64_t end_ns);

  const SessionFolder& folder_;
  Recording& recording_;
  const options::Settings& settings_;
  TickClock clock_;
  Ranks ranks_;
  std::optional<Dispatcher> dispatcher_;
  std::vector<std::unique_ptr<Observer>> observers_;
  std::map<ProcessKey, Live> live_;
  std::vector<Process*> just_ended_;
  std::map<std::uint32_t, Live*> by_id_;
  std::set<std::string> open_files_;
  std::uint32_t files_seen_ = 0;
  std::uint64_t own_pid_namespace_ = 0;
  std::int64_t now_ns_ = 0;
  std::uint64_t passed_ticks_ = 0;
};

}  // namespace rankscope::drain
